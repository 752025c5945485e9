"""A robot says what its settings came to, whether they were given or inferred."""

import math
from typing import Any

from sf_brax.robots.motors import SETTINGS_BY_KIND
from sf_brax.robots.robot import Robot
from sf_brax.robots.settings import GROUP, MOTOR_SETTINGS


def resolved_settings(robot: Robot) -> dict[str, Any]:
    """Return the values by dotted name. A speed limit of 0 is none, as in the settings."""
    names = [joint.name for joint in robot.joints]
    values: dict[str, Any] = {
        "base": robot.links[0].name,
        "feet": [leg.name for leg in robot.legs],
        "driven": [names[k] for k in robot.driven],
        "locked": list(robot.locked),
        "passive": [name for k, name in enumerate(names) if k not in robot.actuated],
        "wheels": [names[k] for k in robot.wheels],
        "symmetric": bool(robot.joint_swap),
    }
    for setting in ("pose", *MOTOR_SETTINGS):
        for name, motor in robot.motors.items():
            if setting in ("pose", *SETTINGS_BY_KIND[motor.kind]):
                value = float(getattr(motor, setting))
                is_unlimited = setting == "speed_limit" and math.isinf(value)
                values[f"{setting}.{name}"] = 0.0 if is_unlimited else value
    return {GROUP + name: value for name, value in values.items()}
