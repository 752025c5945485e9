"""A task is data: a robot, and named terms, each a pure function of one agent's moment."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from jax import Array

    from sf_brax.tasks.moment import Moment

    Term = Callable[[Moment], Any]

Mirror = Literal["same", "negated", "vector", "spin", "command", "joints", "feet", "scan"]


@dataclass(frozen=True)
class Reward:
    """`term` gives one number. The reward is the weighted sum of all, times the step's seconds."""

    term: Term
    weight: float


@dataclass(frozen=True)
class Observation:
    """`term` gives a number or an array. `mirror` says how left and right change it."""

    term: Term
    _: KW_ONLY
    noise: float = 0.0  # up to this much either way
    history: bool = False  # whether its last values are shown too, newest first
    mirror: Mirror | None = None


@dataclass(frozen=True)
class Task:
    """Name one with `--env file.py:NAME`."""

    robot: str | os.PathLike[str]  # an MJCF or URDF file, or a name in MuJoCo Menagerie
    _: KW_ONLY
    observations: Mapping[str, Observation] = field(default_factory=dict)
    privileged: Mapping[str, Observation] = field(default_factory=dict)  # only the critic's
    rewards: Mapping[str, Reward] = field(default_factory=dict)
    terminations: Mapping[str, Term] = field(default_factory=dict)
    command: Callable[[Moment, Array], Any] | None = None  # draws a goal from a key
    walks: bool = False  # otherwise its base is fixed
    settings: Mapping[str, Any] = field(default_factory=dict)  # as `--env_kwargs`
    preset: Mapping[str, Any] = field(default_factory=dict)  # as flags

    def plus(self, **tables: Mapping[str, Any]) -> Task:
        """A copy with more in any of its tables. A name replaces its entry, and None drops it."""
        merged: dict[str, Any] = {}
        for kind, table in tables.items():
            if not isinstance(old := getattr(self, kind, None), Mapping):
                raise TypeError(f"a Task has no table {kind!r}")
            merged[kind] = {name: x for name, x in {**old, **table}.items() if x is not None}
        return dataclasses.replace(self, **merged)
