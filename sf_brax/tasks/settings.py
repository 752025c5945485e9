"""A task's settings have dotted names and bounds, and some of them shape its kernel."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sf_brax.config.limits import Limit
from sf_brax.config.told import TOLD
from sf_brax.errors import UsageError, suggestion
from sf_brax.robots.settings import robot_settings

if TYPE_CHECKING:
    from sf_brax.robots.robot import Robot

Settings = Mapping[str, Any]
GROUNDS = ("flat", "rough", "slopes", "bumps", "stairs", "map")
# These shape the model or the step, so a change compiles again. The rest are read at run time.
STRUCTURAL = ("robot.", "control.", "terrain.", "history")
_USUAL_LEG = 0.45  # metres
_TOP_SPEED_SHARE = 0.25  # of a knee's speed limit times the leg's length, for a brisk walk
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
    "gait.stops": (0, 1),
    "tracking.speed": (0.001, 100),
    "tracking.turn": (0.001, 100),
    "random.friction": (0.02, 10),
    "random.mass": (0.1, 10),
    "random.payload": (-0.9, 10),
    "random.centre": (0, 1),
    "random.gains": (0.1, 10),
    "random.delay": (0, 1),
    "random.sensor_delay": (0, 1),
    "random.strength": (0.1, 10),
    "random.speed_limit": (0.1, 10),
    "random.armature": (0.1, 10),
    "random.damping": (0, 10),
    "random.joint_friction": (0, 1),
    "random.encoder_offset": (0, 0.5),
    "random.gyro_bias": (0, 2),
    "random.imu_tilt": (0, 0.5),
    "random.start": (0, 1),
    "random.push": (0, 100),
    "random.push_seconds": (0.01, math.inf),
    "terrain.levels": (1, 16),
    "terrain.height": (0.001, 10),
    "terrain.cell": (0.005, 1),
    "noise.level": (0, 100),
}


def pace_of(robot: Robot) -> float:
    """This is a factor on speeds. They grow with the root of a leg's length, if motors allow."""
    knees = robot.column("speed_limit")[[leg.knee for leg in robot.legs if not robot.wheels]]
    by_motors = _TOP_SPEED_SHARE * robot.leg_length * float(knees.min(initial=math.inf))
    return min(math.sqrt(robot.leg_length / _USUAL_LEG), by_motors, 1.0)


def can_stand(robot: Robot) -> bool:
    """A biped on point feet has to keep stepping."""
    return len(robot.legs) > 2 or bool(robot.wheels) or all(leg.is_flat for leg in robot.legs)


def limits_of(settings: Settings) -> list[Limit]:
    """The settings that are read at run time must keep to these."""
    return [_limit(name) for name in settings if not (name.startswith(STRUCTURAL) or name in TOLD)]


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
