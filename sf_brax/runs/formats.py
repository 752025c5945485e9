"""These are the stored formats' versions, and the records that go to a run directory."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

OWN_KEY = "sf_brax"  # holds what Sample Factory's formats lack
TASK_KEY = "task"  # under that: a `TaskRecord`, or None for an env that is no task
VERSION_KEY = f"{OWN_KEY}_version"  # of a `config.json`
CHECKPOINT_VERSION = 1
CONFIG_VERSION = 5
REPLAY_VERSION = 1
ENV_SIZES = ("obs_size", "action_size", "privileged_size", "choices")  # a checkpoint records them
WORLD_MODEL_KEY, WORLD_MODEL_VERSION = f"{OWN_KEY}_world_model_version", 1  # of its `config.json`


@dataclass(frozen=True)
class DiagnosticsBatch:
    """Plots show this much of what the learner last trained on. Rewards are in the env's units."""

    episode_returns: npt.NDArray[np.float32]  # of the latest episodes; may be empty
    episode_lengths: npt.NDArray[np.float32]
    values: npt.NDArray[np.float32]  # the critic's, before the update
    returns: npt.NDArray[np.float32]  # its targets for the same steps: discounted lambda-returns
    actions: npt.NDArray[np.float32]  # [action, step], as sampled; the env's range is [-1, 1]
    choices: tuple[int, ...] = ()  # if not empty, the actions are indices below these


@dataclass(frozen=True)
class Snapshot:
    """A snapshot is a whole checkpoint, as the bytes of its file."""

    data: bytes
    train_step: int
    env_steps: int
    new_best: float | None  # the metric, if this is the best policy so far
    sample: DiagnosticsBatch | Mapping[str, npt.NDArray[np.float32]] | None = None  # for the plots


@dataclass(frozen=True)
class UpdateReport:
    time: float  # `time.monotonic()` at the end of an update
    env_steps: int  # frames that have been trained on for all their epochs
    samples: int  # frames collected
    lag: tuple[float, float, float]  # least, mean, most
    reward: float | None
    length: float | None = None
