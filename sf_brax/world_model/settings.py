"""The flags of the three commands. Those of `train` are also the keys of its `config.json`."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sf_brax.config.env_settings import PIPELINES
from sf_brax.config.option import Option, option, options_of, settings_of

_DEVICES = ("auto", "cpu", "gpu")


@dataclass(frozen=True, kw_only=True)
class RecordSettings:
    """Recording"""

    experiment: str = option("", "The run whose checkpoints play")
    train_dir: str = option("train_dir", "Folder that holds the experiments")
    policy_index: int = option(0, "Which policy of a population", low=0)
    output: str = option("", "Folder for the dataset")
    steps: int = option(2_000_000, "Steps to record, rounded up to episodes", low=1, high=10**10)
    seed: int = option(0, "Seeds the envs, the actions and the noise", low=0)
    burst_share: float = option(
        0.05, "Mean share of the steps that are in a burst", low=0, high=0.5
    )
    burst_steps: int = option(12, "Length of a burst of noise", low=1, high=10_000)
    burst_stddev: float = option(1.0, "Of what a burst adds to each action", low=0, high=100)
    test_every: int = option(10, "One episode in this many is for testing", low=2, high=1000)
    device: str = option("auto", "auto takes a GPU if there is one", choices=_DEVICES)


@dataclass(frozen=True, kw_only=True)
class PhysicsChanges:
    """Changes to the run's env"""

    motor_strength: float = option(1.0, "Share of their force that the motors give", low=0, high=1)
    env: str | None = option(None, "The new path of the run's own env, if its file has moved")
    env_folder: str | None = option(None, "That env's new working folder")
    pipeline: str | None = option(None, "Brax's physics pipeline", choices=PIPELINES)
    env_kwargs: str | None = option(None, "Arguments of the Brax env, as JSON", is_json=True)
    episode_length: int | None = option(None, "Time limit, in env steps", low=1, high=2**24)


# What shapes a recording's data, besides its env.
RECORDING_OPTIONS: dict[str, Option] = {
    **{
        k: v
        for k, v in options_of(RecordSettings).items()
        if k not in ("train_dir", "output", "device")
    },
    "motor_strength": options_of(PhysicsChanges)["motor_strength"],
}


@dataclass(frozen=True, kw_only=True)
class FitSettings:
    """Run"""

    dataset: str = option("", "Folder of a recording")
    experiment: str = option("", "Name of the run's folder")
    train_dir: str = option("train_dir", "Folder that holds the experiments")
    restart_behavior: str = option(
        "resume",
        "If the experiment exists: go on, move it to NAME_old0001, or delete it",
        choices=("resume", "restart", "overwrite"),
    )
    init_from: str | None = option(None, "Start from the weights of another world model's run")
    only: str = option("all", "The part that learns", choices=("all", "dynamics"))
    seed: int | None = option(None, "Seeds the weights and the order (default: random)", low=0)
    device: str = option("auto", "auto takes a GPU if there is one", choices=_DEVICES)
    num_threads: int = option(0, "Threads (0: by the usable cores)", low=0, high=256)
    eval_every_steps: int = option(1000, "Steps between evaluations, each with a save", low=1)
    summary_every_steps: int = option(50, "Steps between summaries", low=1)
    keep_checkpoints: int = option(5, "How many of the latest to keep", low=1)
    diagnostics: bool = option(True, "Plot each kept checkpoint in diagnostics/step_N")


@dataclass(frozen=True, kw_only=True)
class ShapeSettings:
    """Model"""

    history: int = option(3, "Observations that the encoder sees", low=1, high=32)
    latent_size: int = option(64, "Size of the latent state", low=2, high=4096)
    hidden_size: int = option(256, "Width of the encoder and the dynamics", low=2, high=8192)


@dataclass(frozen=True, kw_only=True)
class LearningSettings:
    """Learning"""

    horizon: int = option(5, "Steps that the dynamics are unrolled for", low=1, high=64)
    batch_size: int = option(256, "Windows per step", low=1, high=65536)
    epochs: int = option(2, "Passes over the training windows", low=1, high=100_000)
    learning_rate: float = option(2e-3, "The peak of AdamW's cosine schedule", low=0, high=10)
    warmup_share: float = option(0.03, "Share of the steps in which the rate rises", low=0, below=1)
    weight_decay: float = option(0.01, "AdamW's", low=0, high=10)
    max_grad_norm: float = option(1.0, "Bound on the gradient's norm (0: none)", low=0)
    latent_dynamics_weight: float = option(4.0, "Weight of the latent dynamics' loss", low=0)
    reward_weight: float = option(1.0, "Weight of the reward's loss", low=0)
    value_weight: float = option(2.0, "Weight of the value's loss", low=0)
    action_weight: float = option(2.0, "Weight of the action's loss", low=0)


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    run: FitSettings
    shape: ShapeSettings
    learning: LearningSettings

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> "TrainConfig":
        return cls(**{name: settings_of(group, values) for name, group in TRAIN_GROUPS.items()})

    def to_values(self) -> dict[str, Any]:
        return {k: v for group in dataclasses.asdict(self).values() for k, v in group.items()}

    @property
    def folder(self) -> Path:
        return Path(self.run.train_dir, self.run.experiment)


TRAIN_GROUPS: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(TrainConfig)}
TRAIN_OPTIONS: dict[str, Option] = {
    k: v for group in TRAIN_GROUPS.values() for k, v in options_of(group).items()
}


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings:
    """Evaluation"""

    experiment: str = option("", "The world model's run")
    train_dir: str = option("train_dir", "Folder that holds the experiments")
    dataset: str | None = option(None, "Folder of a recording (default: the run's own)")
    json: bool = option(False, "Print one JSON object, keyed by metric")
    episodes: int = option(64, "Episodes for each controller (0: none)", low=0, high=4096)
    seed: int = option(0, "Seeds the choice of windows, the envs and the planner", low=0)
    device: str = option("auto", "auto takes a GPU if there is one", choices=_DEVICES)


@dataclass(frozen=True, kw_only=True)
class PlannerSettings:
    """Planner"""

    plan_samples: int = option(32, "Plans tried at each step", low=2, high=4096)
    plan_stddev: float = option(0.4, "Of a plan's departures from the action head", low=0, high=10)
    plan_temperature: float = option(
        10.0, "The lower, the greedier. In standard deviations of a step's reward", above=0
    )
