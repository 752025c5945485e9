"""Checks a request to train against the disk and the machine. It changes nothing on disk."""

import contextlib
import functools
import json
import logging
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sf_brax.config.learning import ModelSettings
from sf_brax.config.option import options_of
from sf_brax.config.rank import Rank
from sf_brax.config.registry import APPO, BEST_ALGORITHM, DISTILLATION, SAC
from sf_brax.config.settings import OPTIONS, Config
from sf_brax.config.task_record import TaskRecord
from sf_brax.envs.arguments import dotted
from sf_brax.envs.schedule import EnvSchedule
from sf_brax.envs.shape import EnvShape
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError
from sf_brax.hardware.devices import gpu_count, nth_gpu, use_gpu
from sf_brax.hardware.limits import usable_cores, usable_memory
from sf_brax.nn.layers.layer import Shapes
from sf_brax.nn.widening import Widening
from sf_brax.runs import checkpoint_files, config_file, policy_files, task_files
from sf_brax.runs.algorithm_choice import changes_policy
from sf_brax.runs.checkpoint_files import Found
from sf_brax.runs.directory import RunDirectory
from sf_brax.runs.formats import SAC_KEY, TEACHER_KEY
from sf_brax.runs.policy_files import Genes
from sf_brax.runs.recorder import Claim
from sf_brax.runs.resolve import SavedConfig, resolve, run_location
from sf_brax.runs.validate import validate
from sf_brax.supervisor import continuing, gpu_sharing, shaping
from sf_brax.supervisor.evolution import genes_of, mutated
from sf_brax.supervisor.teaching import Teacher
from sf_brax.supervisor.vetting import brought, model_shapes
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
    teacher: Teacher | None = None  # of a student that has no checkpoint yet

    @property
    def resumed(self) -> Found | None:
        """The checkpoint, unless only its weights are wanted."""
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
    _shapes: dict[EnvShape, Shapes] = field(default_factory=dict, compare=False)  # once vetted

    def check_sizes(self, shape: EnvShape, go_on: Callable[[], bool] = lambda: True) -> None:
        """The checks that need the env's sizes."""
        if shape.choices and self.config.loss.algo == SAC:
            raise UsageError(
                f"--algo={SAC} needs continuous actions, and those of {self.config.env.env} are "
                f"discrete. Use --algo={APPO}."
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
            if policy.teacher:
                policy.teacher.check(policy.config, shape)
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
            raise UsageError(
                f"--symmetry needs the env's mirror map, and {self.config.env.env} has none: "
                f"{shape.no_mirror}. Pass --symmetry=False, or see docs/models.md."
            )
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
            more += "--replay_size, " if self.config.loss.algo == SAC else ""
            raise UsageError(
                f"These settings need at least {needed / 1e9:,.1f} GB of memory, and "
                f"{available / 1e9:,.1f} GB is available. Lower {more}--env_agents, --num_workers, "
                "--rollout, --batch_size or the layers' widths."
            )

    def share(self, policy: int) -> tuple[int, str | None]:
        """A policy's cores, and its GPU if the machine's are shared out among ranks or policies."""
        cores = self.rank.cores(usable_cores()) if self.rank else usable_cores()
        index = self._own_gpu(policy)
        return -(-cores // len(self.policies)), None if index is None else nth_gpu(index)

    def _own_gpu(self, policy: int) -> int | None:
        shared = self.rank is not None or len(self.policies) > 1
        if not (self.on_gpu and shared) or any(self.config.placement.actor_worker_gpus):
            return None
        return (self.rank.local_index if self.rank else policy) % gpu_count()

    def check_gpus(self) -> None:
        if self.rank:
            gpu_sharing.check_ranks(self.rank)
        gpu_sharing.check_exclusive(
            [(each.config.placement, self._own_gpu(each.policy) or 0) for each in self.policies]
        )


def _find_source(flag: str, name: str, train_dir: str) -> tuple[Found, SavedConfig | None]:
    """The checkpoint that a flag names, and its run's settings if they are there."""
    places = [Path(train_dir, name), Path(name).expanduser()]
    for place in places:
        found = checkpoint_files.load(place) if place.is_file() else checkpoint_files.newest(place)
        if found:
            folders = (config_file.read(folder) for folder in found.path.absolute().parents[1:3])
            return found, next(filter(None, folders), None)
    raise UsageError(f"--{flag}={name}: there is no checkpoint in {places[0]} or {places[1]}.")


def _source_settings(saved: SavedConfig | None, typed: Mapping[str, Any]) -> dict[str, Any]:
    """The model and the algorithm of the run that `--init_from` names, under the typed flags."""
    if not saved:
        return dict(typed)
    was_sac, algo = saved.values.get("algo") == SAC, typed.get("algo", BEST_ALGORITHM)
    if changes_policy(saved.values, typed):
        raise UsageError(
            f"--init_from names a policy of {saved.values.get('algo', APPO)}'s, whose actions are "
            f"not those of {algo}'s. Leave out --algo."
        )
    options = [x for x in options_of(ModelSettings).values() if not (was_sac and x.only_for)]
    values = {x.name: saved.values.get(x.name, x.default) for x in options} | dict(typed)
    return values | ({"algo": SAC if was_sac else APPO} if algo == BEST_ALGORITHM else {})


def _teacher(typed: Mapping[str, Any], saved: SavedConfig | None) -> Teacher | None:
    """Of an experiment that has yet to start."""
    location, earlier = run_location(typed), saved.values if saved else {}
    has_started = saved and checkpoint_files.every(Path(*location.values()))
    if has_started or not (name := typed.get("teacher", earlier.get("teacher"))):
        return None
    return Teacher.of(*_find_source("teacher", name, location["train_dir"]))


def _check_student(config: Config, own: list[Found | None], teacher: Teacher | None) -> None:
    if config.loss.algo != DISTILLATION:
        return
    if teacher and config.folder in teacher.found.path.absolute().parents:
        raise UsageError("The student would replace its teacher. Choose another --experiment.")
    if not (teacher or all(found and TEACHER_KEY in found.contents.own for found in own)):
        raise UsageError(f"--algo={DISTILLATION} needs a new --experiment, and a --teacher.")


def _genes(config: Config, policy: int, saved: SavedConfig | None) -> Genes:
    """A policy's own settings go on, except those that this command has changed."""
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
    """As with its settings, a parameter that this command has changed starts anew."""
    if not (saved and config.population.with_pbt and config.population.pbt_env_parameters):
        return {}
    texts = saved.values.get("env_kwargs", "{}"), config.env.env_kwargs
    before, now = (dotted(json.loads(text)) for text in texts)
    stored = policy_files.read_shaping(config.folder, policy)
    return {name: value for name, value in stored.items() if before.get(name) == now.get(name)}


def _resumed_start(found: Found, config: Config, policy: int, typed: Mapping[str, Any]) -> Start:
    found.check_env(config.env.env, config.env.pipeline)
    if (SAC_KEY in found.contents.own) != (config.loss.algo == SAC):
        raise UsageError(
            f"{found.path} is not a checkpoint of {config.loss.algo}'s. Pass the --algo that it "
            "was trained with, or choose another --experiment."
        )
    if (
        found.contents.own.get("extra_loss")
        and not config.loss.extra_loss
        and "extra_loss" not in typed
    ):
        log.warning(
            "%s was trained with an --extra_loss, and goes on without one. A download never names "
            "or brings code: to keep the term, pass the flag.",
            found.path,
        )
    best = checkpoint_files.best_metric(config.folder, config.save.save_best_metric, policy)
    return Start(
        found.data, False, "learning_rate" in typed, Start().best if best is None else best
    )


def _policies(
    typed: Mapping[str, Any], saved: SavedConfig | None, read: continuing.Read
) -> tuple[Config, list[PolicyPlan]]:
    folder, teacher = Path(*run_location(typed).values()), _teacher(typed, saved)

    @functools.cache
    def newest(policy: int) -> Found | None:
        is_resume = typed.get("restart_behavior", "resume") == "resume"
        kind = typed.get("load_checkpoint_kind", "latest")
        return checkpoint_files.newest(folder, kind, policy) if is_resume else None

    def earlier_task(env: str) -> TaskRecord | None:
        if teacher:
            return teacher.task
        return task_files.recorded(found, env) if (found := newest(0)) else None

    def bring(spec: EnvSpec) -> Mapping[str, Any]:
        return read(replace(spec, task=earlier_task(spec.name))).preset

    asked = teacher.student_settings(typed) if teacher and not saved else typed
    if not saved and (bare := newest(0)):  # a run that has lost its config keeps its physics
        asked = {k: x for k, x in bare.contents.own.items() if k == "pipeline"} | dict(asked)
    config = resolve(asked, saved, bring)
    own = [newest(policy) for policy in range(config.population.num_policies)]
    for flag in ("init_from", "teacher"):
        earlier = saved and saved.values.get(flag)
        if any(own) and typed.get(flag, earlier) != earlier:
            raise UsageError(
                f"--{flag} starts a new experiment, but {folder} already has checkpoints. Choose "
                "another --experiment, or pass --restart_behavior=restart."
            )
    _check_student(config, own, teacher)
    source = None
    if config.run.init_from and not all(own):
        source, theirs = _find_source("init_from", config.run.init_from, config.run.train_dir)
        config = resolve(_source_settings(theirs, typed) | {"seed": config.run.seed}, saved, bring)
    validate(config)
    config = config.with_task(continuing.task_for(config, earlier_task(config.env.env), read))
    EnvSpec.of(config.env)  # with the task's settings known, it refuses a name that is none of them
    if source:
        continuing.check_source(task_files.recorded(source, config.env.env), config.env.task)
    plans = []
    for policy, found in enumerate(own):
        start = Start(source.data, weights_only=True) if source else Start()
        if found:
            start = _resumed_start(found, config, policy, typed)
        elif teacher:
            start = Start(teacher.found.data, weights_only=True, teacher=teacher.model_settings)
        elif saved and not source:
            whose = checkpoint_files.policy_folder(folder, policy) if any(own) else folder
            log.warning("%s has no checkpoint yet, so training starts from scratch.", whose)
        genes = _genes(config, policy, saved) if config.population.with_pbt else {}
        its = config.for_policy(policy).with_values(genes)
        weights = _shaping(config, policy, saved)
        plans.append(PolicyPlan(policy, its, found or source, start, weights, teacher))
    return config, plans


def _on_this_machine(config: Config, rank: Rank | None, policies: list[PolicyPlan]) -> Plan:
    on_gpu = use_gpu(config.placement.device, config.placement.actor_worker_gpus)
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
    """The plan of a rank other than 0, which is told where to start and reads no file."""
    return _on_this_machine(config, rank, [PolicyPlan(0, config.for_policy(0), None, Start())])


@contextlib.contextmanager
def planned(
    typed: Mapping[str, Any],
    command_line: str,
    rank: Rank | None,
    go_on: Callable[[], bool] = lambda: True,
) -> Iterator[tuple[Plan, Claim]]:
    """The plan, during which no other run can take an experiment that exists."""
    location, behavior = run_location(typed), typed.get("restart_behavior", "resume")
    directory = RunDirectory(Path(location["train_dir"], location["experiment"]))
    with contextlib.closing(directory):
        directory.inspect(behavior)
        saved = config_file.read(directory.path) if behavior == "resume" else None
        patience = typed.get(_PATIENCE, OPTIONS[_PATIENCE].default)
        read = functools.partial(brought, patience=patience, go_on=go_on)
        config, policies = _policies(typed, saved, read)
        ever_typed = {*typed, *(saved.typed if saved else ())}
        document = config_file.document(config, command_line, ever_typed)
        yield _on_this_machine(config, rank, policies), Claim(directory, document)
