"""A task's settings by dotted name: their defaults, which follow the robot's size, and bounds."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sf_brax.config.limits import Limit
from sf_brax.errors import UsageError, suggestion
from sf_brax.robots.settings import robot_settings

if TYPE_CHECKING:
    from sf_brax.robots.robot import Robot
    from sf_brax.tasks.task import Task

Settings = Mapping[str, Any]
GROUNDS = ("flat", "rough", "slopes", "bumps", "stairs", "map")
# These shape the model or the step, so a change compiles again. The rest are read at run time.
STRUCTURAL = ("robot.", "control.", "terrain.", "history")
_USUAL_LEG = 0.45  # metres. Speeds grow with the root of a leg's length
_BOUNDS = {
    "history": (1, 32),
    "control.seconds": (0.001, 0.2),
    "control.substeps": (1, 64),
    "control.iterations": (1, 100),
    "control.max_delay": (0, 1),
    "commands.seconds": (0.01, math.inf),
    "commands.still": (0, 1),
    "gait.frequency": (0.05, 20),
    "gait.lift": (0.001, 10),
    "tracking.speed": (0.001, 100),
    "tracking.turn": (0.001, 100),
    "random.friction": (0.02, 10),
    "random.mass": (0.1, 10),
    "random.payload": (-0.9, 10),
    "random.centre": (0, 1),
    "random.gains": (0.1, 10),
    "random.delay": (0, 1),
    "random.start": (0, 1),
    "random.push": (0, 100),
    "random.push_seconds": (0.01, math.inf),
    "terrain.levels": (1, 16),
    "terrain.height": (0.001, 10),
    "terrain.cell": (0.005, 1),
    "noise.level": (0, 100),
}


def _of_walking(robot: Robot) -> dict[str, Any]:
    length, is_biped = robot.leg_length, len(robot.legs) == 2
    pace = min(math.sqrt(length / _USUAL_LEG), 1.0)
    return {
        "commands.forward": [-0.8 * pace, 1.0 * pace],
        "commands.sideways": [-0.5 * pace, 0.5 * pace],
        "commands.turn": [-1.0, 1.0],
        "commands.still": 0.1,
        "tracking.speed": 0.35 * pace,
        "tracking.turn": 0.4,
        "gait.frequency": (0.42 if is_biped else 0.5) * math.sqrt(9.81 / length),
        "gait.lift": (0.1 if is_biped else 0.15) * length,
        "random.friction": [0.4, 1.2],
        "random.payload": [-0.05, 0.15],
        "random.centre": 0.05 * length,
        "random.push": (0.4 if is_biped else 0.7) * pace,
        "random.push_seconds": 6.0,
        "terrain.kind": "flat",
        "terrain.levels": 6,
        "terrain.height": (0.12 if is_biped else 0.27) * length,
        "terrain.cell": length / 9,
        "terrain.map": "",
    }


def _rounded(value: Any) -> Any:
    if isinstance(value, list):
        return [_rounded(x) for x in value]
    return float(f"{value:.3g}") if isinstance(value, float) else value


def defaults_for(task: Task, robot: Robot) -> dict[str, Any]:
    has_soles = any(leg.is_flat for leg in robot.legs)
    values: dict[str, Any] = {
        "history": 3,
        "control.seconds": 0.02,
        "control.substeps": 4,
        "control.iterations": 3 if has_soles else 1,
        "control.max_delay": 0.1,
        "commands.seconds": 5.0,
        "noise.level": 1.0,
        "random.mass": [0.9, 1.1],
        "random.gains": [0.85, 1.15],
        "random.delay": [0.0, 0.015],
        "random.start": 0.2,
        **(_of_walking(robot) if robot.floats else {}),
    }
    values = {name: _rounded(value) for name, value in values.items()}
    values |= {f"noise.{k}": float(x.noise) for k, x in task.observations.items() if x.noise}
    return values | {f"rewards.{name}": float(x.weight) for name, x in task.rewards.items()}


def limits_of(settings: Settings) -> list[Limit]:
    """What the settings that are read at run time must keep to."""
    limits = {name: _limit(name) for name in settings if not name.startswith(STRUCTURAL)}
    longest, hint = settings["control.max_delay"], "For a longer one, raise control.max_delay."
    return [*(limits | {"random.delay": Limit("random.delay", 0, longest, True, hint)}).values()]


def _limit(name: str) -> Limit:
    low, high = _BOUNDS.get(name, (0 if name.startswith("noise.") else -math.inf, math.inf))
    return Limit(name, low, high, is_range=name.startswith(("random.", "commands.")))


def check_bounds(given: Settings) -> None:
    """It needs no robot, so it also serves a run whose kernel is cached."""
    robot_settings(given)
    for name, value in given.items():
        numbers = value if isinstance(value, list) else [value]
        if numbers and all(type(x) in (int, float) for x in numbers):
            _limit(name).check(numbers, "The setting")
    if (kind := given.get("terrain.kind", "flat")) not in GROUNDS:
        raise UsageError(
            f"The setting terrain.kind must be one of {', '.join(GROUNDS)}, not {kind!r}."
            f"{suggestion(str(kind), GROUNDS)}"
        )
