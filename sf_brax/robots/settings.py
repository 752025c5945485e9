"""The settings that override what is inferred of a robot. Each is `robot.NAME` to the user."""

import dataclasses
import fnmatch
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sf_brax.errors import UsageError, suggestion

ByJoint = Mapping[str, float]  # by a joint's name or a wildcard. The longest match wins
GROUP = "robot."
MOTOR_SETTINGS: tuple[str, ...] = ("kp", "kd", "torque_limit", "action_scale", "armature")
MOTOR_SETTINGS += ("speed_limit", "friction", "damping", "delay", "strength")
_BY_JOINT = ("pose", *MOTOR_SETTINGS)
_MAY_BE_ZERO = ("kd", "armature", "speed_limit", "friction", "damping", "delay")
_SHAPES = ("simple", "fitted", "original")


@dataclass(frozen=True)
class RobotSettings:
    """A setting that is empty, or None, is inferred."""

    base: str = ""
    orientation: tuple[float, ...] = (0.0, 0.0, 0.0)  # roll, pitch and yaw, in degrees
    feet: tuple[str, ...] = ()
    driven: tuple[str, ...] = ()
    locked: tuple[str, ...] | None = None
    passive: tuple[str, ...] | None = None
    wheels: tuple[str, ...] | None = None
    symmetric: bool = True
    mirror: Mapping[str, str] = field(default_factory=dict)
    keyframe: str | None = None
    crouch: float = 0.0  # the hips' height, as a share of the legs' length
    pose: ByJoint = field(default_factory=dict)
    kp: ByJoint = field(default_factory=dict)
    kd: ByJoint = field(default_factory=dict)
    torque_limit: ByJoint = field(default_factory=dict)
    action_scale: ByJoint = field(default_factory=dict)
    armature: ByJoint = field(default_factory=dict)
    speed_limit: ByJoint = field(default_factory=dict)  # 0 is none
    friction: ByJoint = field(default_factory=dict)
    damping: ByJoint = field(default_factory=dict)
    delay: ByJoint = field(default_factory=dict)
    strength: ByJoint = field(default_factory=dict)
    shapes: str = "simple"
    self_collision: bool = False
    mesh_folder: str = ""
    mend_inertia: bool = False
    must_stand: bool = True


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _wanted(name: str, value: Any) -> str | None:
    """Return what the value should have been, if it is not."""
    if name in _BY_JOINT:
        if name == "pose":
            return None if _is_number(value) else "an angle in radians"
        fits = _is_number(value) and (value > 0 or (value == 0 and name in _MAY_BE_ZERO))
        return None if fits else "a positive number, or a table of them by joint"
    if name in ("feet", "driven", "locked", "passive", "wheels"):
        fits = isinstance(value, list | tuple) and all(isinstance(x, str) for x in value)
        return None if fits else "a list of names"
    if name == "orientation":
        fits = isinstance(value, list | tuple) and len(value) == 3 and all(map(_is_number, value))
        return None if fits else "roll, pitch and yaw in degrees, such as [0, 0, 90]"
    if name == "crouch":
        return None if _is_number(value) and 0.2 <= value <= 1 else "a share from 0.2 to 1"
    if name == "shapes":
        return None if value in _SHAPES else " or ".join(map(repr, _SHAPES))
    if name in ("symmetric", "self_collision", "mend_inertia", "must_stand"):
        return None if isinstance(value, bool) else "true or false"
    return None if isinstance(value, str) else "a name"


def robot_settings(given: Mapping[str, Any]) -> RobotSettings:
    """Read the robot's settings from among all the dotted ones."""
    known = [each.name for each in dataclasses.fields(RobotSettings)]
    values: dict[str, Any] = {}
    for key, value in given.items():
        if not key.startswith(GROUP) or value == {}:
            continue
        name, _, joint = key.removeprefix(GROUP).partition(".")
        is_table = name in (*_BY_JOINT, "mirror")
        if name not in known or (joint and not is_table):
            raise UsageError(
                f"There is no setting {key!r}.{suggestion(name, known, GROUP)} "
                f"robot has {', '.join(known)}."
            )
        wanted = "a table of joints" if name == "mirror" and not joint else _wanted(name, value)
        if wanted:
            raise UsageError(f"{key} must be {wanted}, not {json.dumps(value, default=str)}.")
        if is_table:
            values.setdefault(name, {})[joint or "*"] = value
        else:
            values[name] = tuple(value) if isinstance(value, list) else value
    return RobotSettings(**values)


def matching(setting: str, patterns: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return the names that the patterns match, in their order. Each must match one."""
    found: list[str] = []
    for pattern in patterns:
        matches = [x for x in names if x == pattern or fnmatch.fnmatchcase(x, pattern)]
        if not matches:
            raise UsageError(
                f"{GROUP}{setting} names {pattern!r}, which the robot lacks."
                f"{suggestion(pattern, names)} It has {', '.join(names)}."
            )
        found += matches
    return list(dict.fromkeys(found))


def by_joint(setting: str, table: ByJoint, names: Sequence[str]) -> dict[str, float]:
    """Return the table's value for each joint that it matches."""
    return {
        name: float(table[pattern])
        for pattern in sorted(table, key=len)
        for name in matching(setting, [pattern], names)
    }
