"""These are a training run's settings. Each field is also a flag, and a key of `config.json`.

The defaults are the reference settings. Unless `--preset=reference` is given, the env's tuned
preset replaces some of them.
"""

import dataclasses
import importlib.util
import json
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from sf_brax.config.env_settings import EnvSettings
from sf_brax.config.learning import (
    BatchSettings,
    LossSettings,
    ModelSettings,
    OptimiserSettings,
    ReplaySettings,
    ReturnSettings,
)
from sf_brax.config.option import Option, option, options_of, settings_of
from sf_brax.config.registry import ALGORITHMS, APPO
from sf_brax.config.task_record import TaskRecord

T = TypeVar("T")
Values = Mapping[str, Any]  # checked, by flag name
TYPED = "the command"  # the origin of a flag that the user typed


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """Run"""

    experiment: str = option("", "Name of the run's folder (default: the env's name)", once=True)
    train_dir: str = option("train_dir", "Folder that holds the experiments", once=True)
    preset: str = option(
        "tuned",
        "Learning settings: the env's own, or Sample Factory's Brax defaults",
        choices=("tuned", "reference"),
        shareable=True,
    )
    seed: int | None = option(
        None, "Seeds weights, actions and envs (default: random)", low=0, shareable=True
    )
    run_id: str | None = option(
        None,
        "Tells this run from others of its name, as on the Hub (default: random, for a new run)",
        shareable=True,
        is_name=True,
    )
    restart_behavior: str = option(
        "resume",
        "If the experiment exists: go on, move it to NAME_old0001, or delete it",
        choices=("resume", "restart", "overwrite"),
        once=True,
    )
    init_from: str | None = option(
        None,
        "Fine-tune: start a new experiment from the weights of an experiment, folder or checkpoint",
        names_run=True,
    )
    train_for_env_steps: int = option(
        100_000_000,
        "Stop once past this many frames, which are policy steps summed over all envs",
        low=0,
        shareable=True,
    )
    train_for_seconds: float = option(1e10, "Stop after this long, start-up left out", above=0)


@dataclass(frozen=True, kw_only=True)
class PlacementSettings:
    """Devices and processes"""

    engine: str = option(
        "sf_brax",
        "Whose runner trains: ours, or stock Sample Factory's on our envs",
        choices=("sf_brax", "sample_factory"),
    )
    device: str = option("auto", "auto takes a GPU if there is one", choices=("auto", "cpu", "gpu"))
    precision: str = option(
        "auto",
        "Of the learner's matmuls. auto is bf16 in asynchronous runs where that is faster, and "
        "else TF32 on a GPU",
        choices=("auto", "fp32", "bf16"),
        in_sample_factory="ignored",
    )
    learner_engine: str = option(
        "fused",
        "Hand-derived gradients, or plain autograd",
        choices=("fused", "autograd"),
        in_sample_factory="ignored",
    )
    async_rl: bool = option(
        True, "Sample the next batch while learning from this one", shareable=True
    )
    serial_mode: bool | None = option(
        None, "Run every component in one process (default: with one sampler on one GPU)"
    )
    num_workers: int = option(
        1, "Rollout workers, of all policies (at least one each)", low=1, high=256, shareable=True
    )
    separate_inference: bool = option(
        False, "Run inference in its own processes, for slow envs", in_sample_factory="ignored"
    )
    policy_workers_per_policy: int = option(
        1, "Inference processes, with --separate_inference", low=1, high=256
    )
    actor_worker_gpus: tuple[int, ...] = option(
        (0,), "GPUs of the rollout workers, in turn. The learner is on GPU 0", low=0
    )
    num_threads: int = option(
        0,
        "Threads per process (0: by the usable cores)",
        low=0,
        high=256,
        in_sample_factory="ignored",
    )
    num_batches_to_accumulate: int = option(
        2, "Batches in flight, the one being trained on included", low=1, high=64, shareable=True
    )
    max_policy_lag: int = option(
        1000, "Ignore samples this many SGD steps old", low=1, shareable=True, only_for=APPO
    )
    distributed: bool = option(
        True, "Under torchrun or srun, make the tasks ranks of one run", once=True
    )

    @property
    def uses_other_gpus(self) -> bool:
        """Whether a sampler is on another GPU than the learner."""
        return any(self.actor_worker_gpus)


@dataclass(frozen=True, kw_only=True)
class SaveSettings:
    """Checkpoints"""

    save_every_sec: float = option(15.0, "Seconds between checkpoints", above=0)
    keep_checkpoints: int = option(2, "How many of the latest to keep", low=1)
    save_milestones_sec: float = option(
        -1.0, "Seconds between checkpoints kept for ever (-1: none)"
    )
    save_best_every_sec: float = option(5.0, "Seconds between looks for a new best", above=0)
    save_best_metric: str = option(
        "reward", "What the best maximises", choices=("reward", "len"), shareable=True
    )
    save_best_after: int = option(
        5_000_000, "Frames before the first best is saved", low=0, shareable=True
    )
    load_checkpoint_kind: str = option(
        "latest", "Which to load", choices=("latest", "best"), once=True
    )


@dataclass(frozen=True, kw_only=True)
class ReportSettings:
    """Reports and supervision"""

    experiment_summaries_interval: float = option(3.0, "Seconds between summaries", above=0)
    flush_summaries_interval: float = option(30.0, "Seconds between writes of them", above=0)
    stats_avg: int = option(
        100, "Episodes in the average reward", low=1, high=1_000_000, shareable=True
    )
    eval_every_steps: int = option(
        0,
        "Frames between evaluations of the deterministic policy (0: none)",
        low=0,
        shareable=True,
        in_sample_factory="refused",
    )
    eval_agents: int = option(
        128,
        "Episodes in an evaluation",
        low=1,
        high=65536,
        shareable=True,
        in_sample_factory="ignored",
    )
    diagnostics: bool = option(
        True, "Plot each kept checkpoint in diagnostics/step_N", in_sample_factory="ignored"
    )
    log_to_file: bool = option(True, "Append the log to sf_log.txt")
    heartbeat_reporting_interval: float = option(30.0, "Seconds of silence that are a hang", low=1)
    max_restarts: int = option(
        3, "Restarts allowed since the last progress", low=0, in_sample_factory="ignored"
    )


@dataclass(frozen=True, kw_only=True)
class PopulationSettings:
    """Populations"""

    TRAITS: ClassVar[dict[str, Any]] = {"shareable": True, "needs": "with_pbt"}

    num_policies: int = option(1, "Policies that train side by side", low=1, high=64, needs=None)
    with_pbt: bool = option(
        False,
        "Let the worst policies copy the best, and mutate settings",
        needs=None,
        only_for=APPO,
    )
    pbt_period_env_steps: int = option(5_000_000, "A policy's frames between its reviews", low=1)
    pbt_start_mutation: int = option(20_000_000, "A policy's frames before its first review", low=0)
    pbt_replace_fraction: float = option(
        0.3, "Share of the policies that are the best, and the worst", above=0, high=1
    )
    pbt_mutation_rate: float = option(0.15, "Each setting's chance to mutate", low=0, high=1)
    pbt_replace_reward_gap: float = option(0.1, "Least relative gap for a copy", low=0)
    pbt_replace_reward_gap_absolute: float = option(1e-6, "Least absolute gap for a copy", low=0)
    pbt_optimize_gamma: bool = option(False, "Mutate the discount too")
    pbt_target_objective: str = option(
        "true_objective",
        "What policies are ranked by: reward, len, or a metric as env/NAME. true_objective is the "
        "env's metric of that name, or else the reward",
        is_name=True,
    )
    pbt_env_parameters: tuple[str, ...] = option(
        (),
        "The env's parameters, or groups of them, that mutate too",
        is_name=True,
        in_sample_factory="refused",
    )
    pbt_perturb_min: float = option(1.1, "Least factor of a mutation", low=1, high=100)
    pbt_perturb_max: float = option(1.5, "Greatest factor of a mutation", low=1, high=100)


@dataclass(frozen=True, kw_only=True)
class WandbSettings:
    """Weights & Biases"""

    TRAITS: ClassVar[dict[str, Any]] = {"needs": "with_wandb"}

    with_wandb: bool = option(False, "Mirror the summaries to wandb", needs=None)
    wandb_user: str | None = option(None, "User or team (default: the login's own)")
    wandb_project: str = option("sample_factory", "Project")
    wandb_group: str | None = option(None, "Group (default: the env's name)")
    wandb_job_type: str = option("SF", "Job type")
    wandb_tags: tuple[str, ...] = option((), "Tags")
    wandb_dir: str | None = option(
        None, "Folder for wandb's own files (default: the run's)", in_sample_factory="ignored"
    )
    wandb_unique_id: str | None = option(None, "The wandb run to go on with (default: this run's)")


@dataclass(frozen=True, kw_only=True)
class HubSettings:
    """Hugging Face Hub"""

    TRAITS: ClassVar[dict[str, Any]] = {"in_sample_factory": "refused"}

    hf_repository: str | None = option(None, "OWNER/NAME to upload to (default: $HF_REPO)")
    hf_folder: str | None = option(None, "This run's folder in the repository (default: its top)")
    hf_bundle: bool = option(
        False, "Upload the bundle too, which holds the robot's model and meshes"
    )
    hf_upload_every_sec: float = option(
        120.0, "Least seconds between uploads (the Hub limits commits)", above=0
    )
    load_from_hub: str | None = option(
        None, "OWNER/NAME[/FOLDER] of a run to go on with", once=True, in_sample_factory="works"
    )


@dataclass(frozen=True, kw_only=True)
class Config:
    run: RunSettings
    env: EnvSettings
    placement: PlacementSettings
    batch: BatchSettings
    returns: ReturnSettings
    loss: LossSettings
    replay: ReplaySettings
    optimiser: OptimiserSettings
    model: ModelSettings
    save: SaveSettings
    report: ReportSettings
    population: PopulationSettings
    wandb: WandbSettings
    hub: HubSettings
    algorithms: tuple[Any, ...]  # each algorithm's own `Flags`
    origins: Mapping[str, str] = dataclasses.field(compare=False, repr=False)  # by flag name

    @classmethod
    def from_values(cls, values: Values, origins: Mapping[str, str] | None = None) -> "Config":
        """Build a config in which the settings that are left out take their defaults."""
        groups = {name: settings_of(group, values) for name, group in _COMMON.items()}
        algorithms = tuple(settings_of(group, values) for group in _ALGORITHMS.values())
        return cls(**groups, algorithms=algorithms, origins=origins or {})

    def flags(self, group: type[T]) -> T:
        """Return an algorithm's own settings."""
        return next(each for each in self.algorithms if type(each) is group)

    @property
    def typed(self) -> list[str]:
        """The flags that this command gave."""
        return [name for name, origin in self.origins.items() if origin == TYPED]

    def values(self) -> dict[str, Any]:
        """Return every setting, by flag name."""
        groups = [*(getattr(self, name) for name in _COMMON), *self.algorithms]
        return {name: x for group in groups for name, x in vars(group).items() if name in OPTIONS}

    def to_json_values(self) -> dict[str, Any]:
        return {k: json.loads(v) if OPTIONS[k].is_json else v for k, v in self.values().items()}

    def with_values(self, values: Values) -> "Config":
        """Return a copy with these values."""
        return self.from_values(self.values() | dict(values), self.origins).with_task(self.env.task)

    def with_task(self, task: TaskRecord | None) -> "Config":
        return dataclasses.replace(self, env=dataclasses.replace(self.env, task=task))

    def for_policy(self, policy: int) -> "Config":
        """Return one policy's settings as if it were alone, with its own workers and seed."""
        workers = workers_per_policy(self.placement.num_workers, self.population.num_policies)
        seed = (self.run.seed or 0) + (policy << 32)
        return self.with_values({"num_policies": 1, "num_workers": workers, "seed": seed})

    @property
    def folder(self) -> Path:
        return Path(self.run.train_dir, self.run.experiment)

    @property
    def own_code(self) -> list[str]:
        """The flags that put the user's code into the model or the loss."""
        named = {"custom_encoder": self.model.custom_encoder, "extra_loss": self.loss.extra_loss}
        return [f"--{name}={value}" for name, value in named.items() if value]

    @property
    def sequence_length(self) -> int:
        """The number of steps that stay together in a minibatch."""
        if not self.model.use_rnn:
            return 1
        return self.batch.recurrence if self.batch.recurrence > 0 else self.batch.rollout

    @property
    def samples_per_rollout(self) -> int:
        """The number of frames in one rollout of all workers."""
        return self.placement.num_workers * self.env.env_agents * self.batch.rollout

    @property
    def lags_one_update(self) -> bool:
        """Whether each batch is one rollout, drawn by the weights from before the last update."""
        placement = self.placement
        has_one_slot = placement.num_workers == 1 and placement.num_batches_to_accumulate == 2
        is_one_rollout = self.batch.samples == self.samples_per_rollout
        return placement.async_rl and has_one_slot and is_one_rollout

    @property
    def overlaps_in_one_process(self) -> bool:
        """Whether one process runs each rollout beside an update, on the same device."""
        placement = self.placement
        is_together = bool(placement.serial_mode) and not placement.uses_other_gpus
        return is_together and self.lags_one_update


def workers_per_policy(workers: int, policies: int) -> int:
    return max(workers // policies, 1)


def _options() -> dict[str, Option]:
    options = {k: x for group in _COMMON.values() for k, x in options_of(group).items()}
    for name, group in _ALGORITHMS.items():
        own = options_of(group, only_for=name, in_sample_factory="refused")
        if taken := sorted(own.keys() & options.keys()):
            raise TypeError(f"{name} declares --{taken[0]}, which exists. Give it another name.")
        options |= own
    return options


_COMMON: dict[str, Any] = {
    field.name: field.type
    for field in dataclasses.fields(Config)
    if dataclasses.is_dataclass(field.type)
}
_ALGORITHMS = {
    name: pkgutil.resolve_name(f"{package}.flags:Flags")
    for name, package in ALGORITHMS.items()
    if importlib.util.find_spec(f"{package}.flags")
}
GROUPS, OPTIONS = _COMMON | _ALGORITHMS, _options()
