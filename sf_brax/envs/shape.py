"""The sizes and row names that all engines share. Tensors are `[row, agent]`."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from sf_brax.config.limits import Limit

Floats = npt.NDArray[np.floating[Any]]
CLAMP = 100.0  # of rewards and observations, with `--clamp_rew_obs`
BLOW_UP = 1e8  # a finite value this large is as useless as a NaN, and its square is near overflow
KEY_FIELDS = ("key[0]", "key[1]")
PROGRESS = ("training_progress", "training_frames")  # parameters that the trainer sets
STEPS_FIELD = "steps"  # of the episode so far
CUT_SHORT = 2**25  # as those steps, it is past any time limit, and marks an episode as not whole


class Restart(IntEnum):
    """The second of a step's controls. The first is the episode length, and parameters follow."""

    NO = 0
    EPISODES = 1
    AFRESH = 2  # and forget what lasts between them


FIRST_PARAMETER = 2


class Outcome(IntEnum):
    """The rows that a step reports about each agent. Flags are 0 or 1. The env's metrics follow."""

    REWARD = 0
    TERMINATED = 1
    TRUNCATED = 2  # reached the time limit without terminating
    DIVERGED = 3  # the physics blew up: the step means nothing, and the agent was reset
    EPISODE_RETURN = 4  # so far, this step included
    EPISODE_LENGTH = 5


ENDINGS = slice(Outcome.TERMINATED, Outcome.DIVERGED + 1)
TOTALS = slice(Outcome.EPISODE_RETURN, Outcome.EPISODE_LENGTH + 1)
METRICS = slice(len(Outcome), None)


@dataclass(frozen=True)
class ActionMap:
    """The env's action is `clip(shift + scale * action, low, high)`, row by row."""

    scale: Floats
    shift: Floats
    low: Floats
    high: Floats

    def __call__(self, actions: Floats) -> Floats:
        return np.asarray(np.clip(self.shift + self.scale * actions, self.low, self.high))


class Observed(NamedTuple):
    """One entry of a group of observations."""

    group: str
    name: str  # empty if the group is one array
    size: int

    def __str__(self) -> str:
        return f"{self.group}/{self.name}" if self.name else self.group


class Parameter(NamedTuple):
    """An argument of the env that its step reads at run time: one number, or a list's."""

    name: str  # dotted
    values: tuple[float, ...]


class CurriculumWord(NamedTuple):
    """A word of state that lasts from one episode to the next."""

    field: str
    label: str
    is_float: bool


class Figure(NamedTuple):
    """A metric by which a task says whether it is done, as `tasks.Measure` describes it."""

    name: str
    over: str  # an episode's steps: "mean", "last" or "max"
    unit: str
    at_least: float | None = None
    at_most: float | None = None


class Part(NamedTuple):
    """A part of a task, such as a clip, is played from its start to its end."""

    name: str
    steps: int
    seconds: float


@dataclass(frozen=True)
class EnvShape:
    obs_size: int
    action_size: int
    state_fields: tuple[str, ...]  # a name for each 32-bit word of an agent's state
    metrics: tuple[str, ...] = ()  # the env's own scalars, such as the terms of its reward
    # If not 0, the last rows of an observation are the critic's, and the rows before the actor's.
    privileged_size: int = 0
    # If not empty, each row of an action is a whole number below its entry here, held as a float.
    choices: tuple[int, ...] = ()
    observed: tuple[Observed, ...] = ()  # what the rows of an observation are, in their order
    parameters: tuple[Parameter, ...] = ()
    limits: tuple[Limit, ...] = ()  # of those parameters that have any
    fixed: tuple[str, ...] = ()  # floats whose values Python has read, so that they are compiled in
    lasting: tuple[CurriculumWord, ...] = ()
    figures: tuple[Figure, ...] = ()
    parts: tuple[Part, ...] = ()
    command_seconds: float = 0.0  # of a step, if the env is a robot that follows a velocity
    # For each row of an observation and then of an action: 1 + the row that its left-right image
    # comes from, negated if the sign flips.
    mirror: tuple[int, ...] = ()
    no_mirror: str = "only JAX envs can have one"  # why that is empty
    report: str = ""  # what the env has to say of itself, before training
    differences: tuple[str, ...] = ()  # where its physics is not C MuJoCo's, once that is audited

    @classmethod
    def from_notes(cls, notes: Mapping[str, Any]) -> "EnvShape":
        """Build a shape from its fields as JSON holds them. Other keys are left out."""
        values = {field.name: notes[field.name] for field in fields(cls)}
        tupled: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in values.items()}
        tupled["observed"] = tuple(Observed(*x) for x in values["observed"])
        tupled["figures"] = tuple(Figure(*x) for x in values["figures"])
        tupled["parts"] = tuple(Part(*x) for x in values["parts"])
        tupled["limits"] = tuple(Limit(*x) for x in values["limits"])
        tupled["parameters"] = tuple(Parameter(k, tuple(x)) for k, x in values["parameters"])
        return cls(**tupled | {"lasting": tuple(CurriculumWord(*x) for x in values["lasting"])})

    def controls(self, episode_length: int) -> npt.NDArray[np.int32]:
        numbers = np.array([x for each in self.parameters for x in each.values], np.float32)
        return np.append([episode_length, Restart.NO], numbers.view(np.int32)).astype(np.int32)

    def span_of(self, parameter: str) -> slice:
        """Return where a parameter lies among the numbers of all. It is empty if none is read."""
        names = [each.name for each in self.parameters for _ in each.values]
        first = names.index(parameter) if parameter in names else 0
        return slice(first, first + names.count(parameter))

    def rows_of_lasting(self) -> list[int]:
        return [self.state_fields.index(each.field) for each in self.lasting]

    def groups(self) -> tuple[list[str], list[str]]:
        """Return the groups that the actor reads, and any that the critic reads instead."""
        sides: tuple[dict[str, None], ...] = ({}, {})
        row = 0
        for entry in self.observed:
            sides[row >= self.actor_obs_size][entry.group] = None
            row += entry.size
        return list(sides[0]), list(sides[1])

    @property
    def actor_obs_size(self) -> int:
        return self.obs_size - self.privileged_size

    @property
    def outcome_rows(self) -> int:
        return len(Outcome) + len(self.metrics)
