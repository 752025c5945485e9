"""Workers and the supervisor send each other these messages."""

import logging
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from sf_brax.config.settings import Config
from sf_brax.envs.prepare import PreparedEnv
from sf_brax.envs.shape import EnvShape
from sf_brax.runs.formats import Snapshot, UpdateReport


@dataclass(frozen=True)
class Started:
    component: str


@dataclass(frozen=True)
class Stopped:
    component: str


@dataclass(frozen=True)
class Finished:
    """The learner has trained on all the frames that were asked for."""


@dataclass(frozen=True)
class Scalars:
    values: dict[str, float]


@dataclass(frozen=True)
class Retune:
    """A learner is to go on with these settings, and from another policy's checkpoint if given."""

    config: Config
    donor: bytes | None
    shaping: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class PreflightResult:
    """The user's code works. It gives the model these shapes, or it brings this preset."""

    findings: Any


class Cause(Enum):
    CRASH = auto()  # worth a restart
    USAGE = auto()  # the user must change something
    NUMBERS = auto()  # training itself keeps producing NaNs
    KERNEL = auto()  # the env's kernel failed its check
    RANK = auto()  # another rank stopped answering; it may yet say why


@dataclass(frozen=True)
class Failure:
    cause: Cause
    text: str


Message = (
    logging.LogRecord
    | EnvShape
    | PreparedEnv
    | PreflightResult
    | Started
    | UpdateReport
    | Scalars
    | Snapshot
    | Finished
    | Stopped
    | Failure
)
