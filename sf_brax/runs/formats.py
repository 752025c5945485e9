"""The versions of the stored formats, and the records that are written to a run directory."""

from dataclasses import dataclass

OWN_KEY = "sf_brax"  # holds what Sample Factory's formats lack
CHECKPOINT_VERSION = 1
CONFIG_VERSION = 1


@dataclass(frozen=True)
class Snapshot:
    """A whole checkpoint, as the bytes of its file."""

    data: bytes
    train_step: int
    env_steps: int
    new_best: float | None  # the metric, if this is the best policy so far


@dataclass(frozen=True)
class Progress:
    time: float  # `time.monotonic()` at the end of an update
    env_steps: int  # frames that have been trained on for all their epochs
    samples: int  # frames collected
    lag: tuple[float, float, float]  # least, mean, most
    reward: float | None
