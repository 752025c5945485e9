"""A plan checks a request to train against the disk and the machine, and writes nothing."""

import contextlib
import functools
import json
import logging
import pkgutil
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from sf_brax.config.rank import Rank
from sf_brax.config.registry import APPO
from sf_brax.config.settings import OPTIONS, Config, Values
from sf_brax.config.task_record import TaskRecord
from sf_brax.envs.arguments import dotted
from sf_brax.envs.schedule import EnvSchedule
from sf_brax.envs.shape import EnvShape
from sf_brax.envs.source import Brought
from sf_brax.envs.spec import EnvSpec
from sf_brax.envs.specify import env_spec
from sf_brax.errors import UsageError
from sf_brax.hardware.devices import gpu_count, nth_gpu, use_gpu
from sf_brax.hardware.limits import usable_cores, usable_memory
from sf_brax.nn.layers.layer import Shapes
from sf_brax.nn.widening import Widening
from sf_brax.runs import (
    checkpoint_files,
    config_file,
    own_files,
    policy_files,
    source_run,
    task_files,
)
from sf_brax.runs.checkpoint_files import Found
from sf_brax.runs.directory import RunDirectory
from sf_brax.runs.policy_files import Genes
from sf_brax.runs.recorder import Claim
from sf_brax.runs.source_run import RUN_FLAGS, SourceRun
from sf_brax.settings.algorithm import algorithm_spec, all_specs
from sf_brax.settings.merge import Layer, with_origins
from sf_brax.settings.places import run_folder, run_location
from sf_brax.settings.resolve import resolve
from sf_brax.settings.saved import SavedConfig
from sf_brax.settings.validate import validate
from sf_brax.supervisor import continuing, gpu_sharing, shaping
from sf_brax.supervisor.evolution import genes_of, mutated
from sf_brax.supervisor.placement import wants_one_process
from sf_brax.supervisor.preflight import EnvReader, model_shapes
from sf_brax.workers.job import Start, host_memory_needed

log = logging.getLogger(__name__)
_PATIENCE = "heartbeat_reporting_interval"
_SMALLEST_ENV = EnvShape(4, 1, ())


@dataclass(frozen=True)
class PolicyPlan:
    policy: int
    config: Config
    found: Found | None
    start: Start
    shaping: Genes = field(default_factory=dict)  # its own values of the env's parameters
    source: SourceRun | None = None  # of a run that has no checkpoint yet

    @property
    def resumed(self) -> Found | None:
        """The checkpoint to resume, unless only its weights are wanted."""
        return None if self.start.weights_only else self.found

    @property
    def env_steps(self) -> int:
        return self.resumed.contents.env_steps if self.resumed else 0


@dataclass(frozen=True)
class Plan:
    config: Config
    on_gpu: bool
    rank: Rank | None
    policies: tuple[PolicyPlan, ...]
    reader: EnvReader = field(default_factory=EnvReader, compare=False)
    _shapes: dict[EnvShape, Shapes] = field(default_factory=dict, compare=False)  # after preflight

    def check_sizes(self, shape: EnvShape, go_on: Callable[[], bool] = lambda: True) -> None:
        """Make the checks that need the env's sizes."""
        spec = algorithm_spec(self.config.loss.algo)
        if shape.choices and spec.needs_continuous_actions:
            raise UsageError(
                f"--algo={spec.name} needs continuous actions, and those of {self.config.env.env} "
                f"are discrete. Use --algo={APPO}."
            )
        self.check_memory(shape)
        self._check_symmetry(shape)
        EnvSchedule.of(self.config, shape)
        shaping.initial_shaping(self.config, shape)
        shaping.objective_tag(self.config, shape)
        if (sizes := replace(shape, state_fields=(), metrics=())) not in self._shapes:
            if (shapes := model_shapes(self.policies[0].config, sizes, go_on)) is None:
                return
            self._shapes[sizes] = shapes
        for policy in self.policies:
            if policy.source:
                policy.source.check(policy.config, shape)
            if found := policy.found:
                is_source, model = policy.start.weights_only, policy.config.model
                wider = Widening.of(model, found.contents.own, shape) if is_source else None
                if not is_source:
                    found.check_observed(shape)
                found.check_shapes(wider.old_shapes() if wider else self._shapes[sizes])

    def _check_symmetry(self, shape: EnvShape) -> None:
        if not self.config.model.is_tied:
            return
        if not shape.mirror:
            text = (
                f"--symmetry needs the env's mirror map, and {self.config.env.env} has none: "
                f"{shape.no_mirror}. Pass --symmetry=False, or see docs/models.md."
            )
            raise UsageError(with_origins(text, self.config))
        for found in filter(None, (policy.found for policy in self.policies)):
            if not found.contents.own.get("symmetry"):
                raise UsageError(
                    f"{found.path} was trained without --symmetry, and tying its weights now "
                    "would undo what it has learnt. Pass --symmetry=False."
                )

    def check_memory(self, shape: EnvShape) -> None:
        needed = sum(host_memory_needed(p.config, shape, self.on_gpu) for p in self.policies)
        if needed > (available := usable_memory()):
            more = "--num_policies, " if len(self.policies) > 1 else ""
            more += "--replay_size, " if algorithm_spec(self.config.loss.algo).has_replay else ""
            raise UsageError(
                f"These settings need at least {needed / 1e9:,.1f} GB of memory, and "
                f"{available / 1e9:,.1f} GB is available. Lower {more}--env_agents, --num_workers, "
                "--rollout, --batch_size or the layers' widths."
            )

    def share(self, policy: int) -> tuple[int, str | None]:
        """Return a policy's cores, and its GPU if those are shared among ranks or policies."""
        cores = self.rank.cores(usable_cores()) if self.rank else usable_cores()
        index = self._own_gpu(policy)
        return -(-cores // len(self.policies)), None if index is None else nth_gpu(index)

    def _own_gpu(self, policy: int) -> int | None:
        shared = self.rank is not None or len(self.policies) > 1
        if not (self.on_gpu and shared) or self.config.placement.uses_other_gpus:
            return None
        return (self.rank.local_index if self.rank else policy) % gpu_count()

    def check_gpus(self) -> None:
        if self.rank:
            gpu_sharing.check_ranks(self.rank)
        gpu_sharing.check_exclusive(
            [(each.config.placement, self._own_gpu(each.policy) or 0) for each in self.policies]
        )


def _named_runs(typed: Values, saved: SavedConfig | None, has_checkpoints: bool) -> dict[str, str]:
    """Return the other runs that this one starts from, by flag."""
    earlier = saved.values if saved else {}
    named = {flag: typed.get(flag, earlier.get(flag)) for flag in RUN_FLAGS}
    for flag in RUN_FLAGS:
        if has_checkpoints and named[flag] != earlier.get(flag):
            raise UsageError(
                f"--{flag} starts a new experiment, but {run_folder(typed)} already has "
                "checkpoints. Choose another --experiment, or pass --restart_behavior=restart."
            )
    return {flag: name for flag, name in named.items() if name}


def _source_run(named: Mapping[str, str], train_dir: Path) -> SourceRun | None:
    """Return the run that an algorithm's own flag names."""
    for flag, name in named.items():
        if algo := OPTIONS[flag].only_for:
            kind: type[SourceRun] = pkgutil.resolve_name(algorithm_spec(algo).source_run)
            return kind(algo, *source_run.find(flag, name, train_dir))
    return None


def _genes(config: Config, policy: int, saved: SavedConfig | None) -> Genes:
    """Return a policy's own settings, which go on unless this command has changed them."""
    initial = genes_of(config)
    if stored := saved and policy_files.read(config.folder, policy):
        kept = [k for k in stored if k in initial and saved and saved.values.get(k) == initial[k]]
        return initial | {name: stored[name] for name in kept}
    if policy == 0:
        return initial
    return mutated(
        initial, initial, config.population, random.Random(f"{config.run.seed} {policy}")
    )


def _shaping(config: Config, policy: int, saved: SavedConfig | None) -> Genes:
    """Return a policy's env parameters. One that this command has changed starts anew."""
    if not (saved and config.population.with_pbt and config.population.pbt_env_parameters):
        return {}
    texts = saved.values.get("env_kwargs", "{}"), config.env.env_kwargs
    before, now = (dotted(json.loads(text)) for text in texts)
    stored = policy_files.read_shaping(config.folder, policy)
    return {name: value for name, value in stored.items() if before.get(name) == now.get(name)}


def _resumed_start(found: Found, config: Config, policy: int) -> Start:
    found.check_env(config.env.env, config.env.pipeline)
    own, spec = found.contents.own, algorithm_spec(config.loss.algo)
    others = [other.checkpoint_key for other in all_specs() if other.policy != spec.policy]
    if (spec.checkpoint_key and spec.checkpoint_key not in own) or own.keys() & others:
        raise UsageError(
            f"{found.path} is not a checkpoint of {config.loss.algo}'s. Pass the --algo that it "
            "was trained with, or choose another --experiment."
        )
    if own.get("extra_loss") and not (config.loss.extra_loss or "extra_loss" in config.typed):
        log.warning(
            "%s was trained with an --extra_loss, and goes on without one. A download never names "
            "or brings code: to keep the term, pass the flag.",
            found.path,
        )
    best = checkpoint_files.best_metric(config.folder, config.save.save_best_metric, policy)
    return Start(
        found.data, False, "learning_rate" in config.typed, Start().best if best is None else best
    )


def _checkpoints(typed: Values, policies: int) -> list[Found | None]:
    if typed.get("restart_behavior", "resume") != "resume":
        return [None] * policies
    folder, kind = run_folder(typed), typed.get("load_checkpoint_kind", "latest")
    return [checkpoint_files.newest(folder, kind, policy) for policy in range(policies)]


def _policies(
    typed: Values, saved: SavedConfig | None, read: continuing.Read
) -> tuple[Config, list[PolicyPlan]]:
    train_dir, earlier = Path(run_location(typed)["train_dir"]), saved.values if saved else {}
    own = _checkpoints(typed, typed.get("num_policies", earlier.get("num_policies", 1)))
    named, other_runs = _named_runs(typed, saved, any(own)), list[Layer]()
    if not saved and own[0] and "pipeline" in own[0].contents.own:  # it has lost its config
        other_runs.append(Layer("the checkpoint", {"pipeline": own[0].contents.own["pipeline"]}))
    source = None if saved and own[0] else _source_run(named, train_dir)
    if source and not saved:
        layer, typed = source.settings(typed)
        other_runs.append(layer)
    pretrained = None
    if "init_from" in named and not all(own):
        pretrained, theirs = source_run.find("init_from", named["init_from"], train_dir)
        if theirs:
            layer, typed = source_run.init_from_layer(theirs.values, typed)
            other_runs.append(layer)

    def earlier_task(env: str) -> TaskRecord | None:
        if source:
            return source.task
        return task_files.recorded(own[0], env) if own[0] else None

    def bring(spec: EnvSpec) -> Brought:
        return read(replace(spec, task=earlier_task(spec.name)))

    config = resolve(typed, saved, bring, other_runs)
    if len(own) != config.population.num_policies:  # the env's own preset has set it
        own = _checkpoints(typed, config.population.num_policies)
    states = [found.contents.own if found else {} for found in own]
    spec = algorithm_spec(config.loss.algo)
    spec.check_start(config, states, source.found.path if source else None)
    validate(config)
    own_files.check_inputs_survive(config)
    config = config.with_task(continuing.task_for(config, earlier_task(config.env.env), read))
    env_spec(config.env)  # with the task's settings known, it refuses a name that is none of them
    if pretrained:
        continuing.check_source(task_files.recorded(pretrained, config.env.env), config.env.task)
    plans = []
    for policy, found in enumerate(own):
        start = Start(pretrained.data, weights_only=True) if pretrained else Start()
        if found:
            start = _resumed_start(found, config, policy)
        elif source:
            start = Start(source.found.data, True, source_settings=source.model_settings)
        elif saved and not pretrained:
            folder = config.folder
            whose = checkpoint_files.policy_folder(folder, policy) if any(own) else folder
            log.warning("%s has no checkpoint yet, so training starts from scratch.", whose)
        genes = _genes(config, policy, saved) if config.population.with_pbt else {}
        its = config.for_policy(policy).with_values(genes)
        weights = _shaping(config, policy, saved)
        plans.append(PolicyPlan(policy, its, found or pretrained, start, weights, source))
    return config, plans


def _on_this_machine(config: Config, rank: Rank | None, policies: list[PolicyPlan]) -> Plan:
    on_gpu = use_gpu(config.placement.device, config.placement.actor_worker_gpus)
    is_open = config.placement.serial_mode is None and config.placement.engine == "sf_brax"
    if is_open and on_gpu and rank is None and wants_one_process(policies[0].config):
        together = {"serial_mode": True}  # not in config.json, so that each start decides anew
        policies = [replace(each, config=each.config.with_values(together)) for each in policies]
    plan = Plan(config, on_gpu, rank, tuple(policies))
    if on_gpu:
        plan.check_gpus()
    elif config.env.pipeline == "warp":
        raise UsageError(
            "--pipeline=warp needs an NVIDIA GPU, and this run is on the CPU. Use --pipeline=mjx."
        )
    plan.check_memory(_SMALLEST_ENV)
    return plan


def following(config: Config, rank: Rank) -> Plan:
    """Return the plan of a rank other than 0, which is told where to start and reads no file."""
    return _on_this_machine(config, rank, [PolicyPlan(0, config.for_policy(0), None, Start())])


@contextlib.contextmanager
def planned(
    typed: Values,
    command_line: str,
    rank: Rank | None,
    go_on: Callable[[], bool] = lambda: True,
    is_dry: bool = False,
) -> Iterator[tuple[Plan, Claim]]:
    """Yield the plan, during which no other run can take an experiment that exists.

    A dry run takes no lock, and adds nothing to the cache.
    """
    directory, behavior = RunDirectory(run_folder(typed)), typed.get("restart_behavior", "resume")
    with contextlib.closing(directory), contextlib.closing(EnvReader()) as reader:
        directory.inspect(behavior, takes_lock=not is_dry)
        saved = config_file.read(directory.path) if behavior == "resume" else None
        patience = typed.get(_PATIENCE, OPTIONS[_PATIENCE].default)
        read = functools.partial(reader.brought, patience=patience, go_on=go_on, is_dry=is_dry)
        config, policies = _policies(typed, saved, read)
        ever_typed = {*config.typed, *(saved.typed if saved else ())}
        document = config_file.document(config, command_line, ever_typed)
        plan = replace(_on_this_machine(config, rank, policies), reader=reader)
        yield plan, Claim(directory, document)
