"""The values of an env's parameters at each frame of a run."""

import itertools
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sf_brax.config.limits import Limit
from sf_brax.config.settings import Config
from sf_brax.config.told import TOLD
from sf_brax.envs import parameters
from sf_brax.envs.arguments import dotted, is_numeric
from sf_brax.envs.parameters import Values
from sf_brax.envs.shape import PROGRESS, EnvShape, Parameter
from sf_brax.errors import UsageError

_FLAG = "--env_schedule"
_FORM = (
    'a list of [frames, value] pairs, such as [[0, 0.0], [1e7, 0.5]] or [[0, "3x"], [1e7, "1x"]]'
)
_FACTOR = re.compile(r"-?\d{1,9}(\.\d+)?x")  # of the value that the env would have


def _is_point(point: Any) -> bool:
    if not (isinstance(point, list) and len(point) == 2):
        return False
    at, value = point
    is_value = bool(_FACTOR.fullmatch(value)) if isinstance(value, str) else is_numeric(value)
    return is_value and is_numeric(at) and not isinstance(at, list) and 0 <= at < math.inf


def _numbers(parameter: Parameter, value: Any) -> tuple[float, ...]:
    if isinstance(value, str):
        scaled = [float(value[:-1]) * x for x in parameter.values]
        value = scaled if scaled[1:] else scaled[0]
    finite = parameter._replace(values=(0.0,) * len(parameter.values))
    return parameters.numbers(finite, value, _FLAG)


def points_of(config: Config) -> dict[str, list[Any]]:
    """Return the schedules' points by dotted name. Only their form is checked."""
    schedules = dotted(json.loads(config.env.env_schedule))
    for name, points in schedules.items():
        if not (isinstance(points, list) and points and all(map(_is_point, points))):
            raise UsageError(f"{_FLAG}: {name} must be {_FORM}, not {json.dumps(points)}.")
        for (earlier, _), (later, _) in itertools.pairwise(points):
            if later <= earlier:
                raise UsageError(
                    f"{_FLAG}: the frames of {name} must rise, and {later:g} follows {earlier:g}."
                )
        if name in (*PROGRESS, *TOLD):
            raise UsageError(f"{_FLAG}: {name} is set by the trainer. Schedule another parameter.")
    return schedules


@dataclass(frozen=True)
class EnvSchedule:
    """Values are linear between their points, and constant before the first and after the last."""

    points: Mapping[str, list[tuple[float, tuple[float, ...]]]]
    total: int  # frames
    progress: tuple[str, ...]  # those of `PROGRESS` that the env reads
    limits: Mapping[str, Limit]
    shaping: Mapping[str, float] = field(default_factory=dict)  # a population's own values

    @classmethod
    def of(cls, config: Config, shape: EnvShape) -> "EnvSchedule":
        points = {}
        for name, given in points_of(config).items():
            parameter = parameters.named(shape, name, _FLAG)
            points[name] = [(at, _numbers(parameter, x)) for at, x in given]
            for _, numbers in points[name]:
                parameters.check_limits(shape, {name: numbers}, f"{_FLAG}:")
        progress = tuple(each.name for each in shape.parameters if each.name in PROGRESS)
        return cls(
            points, config.run.train_for_env_steps, progress, {x.name: x for x in shape.limits}
        )

    def _within(self, name: str, value: float) -> float:
        """Clamp a value to its limits, which a mutation may have gone past."""
        limit = self.limits.get(name)
        return min(max(value, limit.low), limit.high) if limit else value

    def at(self, frames: int) -> Values:
        """Return the values at that frame, of only those parameters that the run changes."""
        told = dict(zip(PROGRESS, (min(frames / max(self.total, 1), 1.0), frames), strict=True))
        values: Values = {name: (float(told[name]),) for name in self.progress}
        values |= {name: (self._within(name, value),) for name, value in self.shaping.items()}
        for name, points in self.points.items():
            columns = np.array([numbers for _, numbers in points]).T
            marks = [at for at, _ in points]
            values[name] = tuple(float(np.interp(frames, marks, column)) for column in columns)
        return values
