"""A robot's choices as plain data: its facts for JSON, and its settings for a task file."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from sf_brax.robots.assembly import PASSIVE
from sf_brax.robots.motors import SETTINGS_BY_KIND
from sf_brax.robots.robot import Robot
from sf_brax.robots.settings import GROUP, MOTOR_SETTINGS, RobotSettings
from sf_brax.robots.standing import StandingResult

_HEADER = "# Every choice of `sf-brax robot`, to edit and to give to --env. As written: "
_BY_TASK = ("shapes", "self_collision")  # a task other than velocity has its own defaults


def _names(robot: Robot, joints: Any) -> list[str]:
    return [robot.joints[k].name for k in joints]


def _passive(robot: Robot) -> list[str]:
    return [name for name, motor in robot.motors.items() if motor.kind == PASSIVE]


def facts(robot: Robot, stood: StandingResult | None) -> dict[str, Any]:
    """JSON has no infinity, so a limit that is lacking is `None`."""
    motors = {
        name: {k: None if x == np.inf else x for k, x in dataclasses.asdict(motor).items()}
        for name, motor in robot.motors.items()
    }
    return {
        "file": robot.file_name,
        "base": robot.links[0].name,
        "floating": robot.floats,
        "legs": len(robot.legs),
        "leg_length": robot.leg_length,
        "feet": [leg.name for leg in robot.legs],
        "flat_feet": any(leg.is_flat for leg in robot.legs),
        "driven": _names(robot, robot.driven),
        "held": _names(robot, [k for k in robot.actuated if k not in robot.driven]),
        "passive": _passive(robot),
        "wheels": _names(robot, robot.wheels),
        "wheel_radii": [leg.radius for leg in robot.legs if leg.wheel in robot.wheels],
        "tied": _names(robot, robot.tied),
        "locked": list(robot.locked),
        "mass": robot.mass,
        "height": robot.height,
        "symmetric": robot.joint_swap is not None,
        "stands": not stood.problem if stood else None,
        "motors": motors,
        "notes": list(robot.changes),
    }


def _robot_table(robot: Robot, file: str, settings: RobotSettings) -> dict[str, Any]:
    """Return the settings under `robot`, which give this very robot again."""
    own = {x.name for link in robot.links for x in link.joints if not x.is_of_ball}
    balls = [x.name.removesuffix("_x") for x in robot.joints if x.is_of_ball and x.name[-1] == "x"]
    table: dict[str, Any] = {
        "file": file,
        **({"base": robot.links[0].name} if robot.floats or settings.base else {}),
        "orientation": settings.orientation,
        "feet": [leg.name for leg in robot.legs],
        "driven": _names(robot, robot.driven),
        "passive": [name for name in _passive(robot) if name in own] + balls,
        "wheels": _names(robot, [leg.wheel for leg in robot.legs if leg.wheel is not None]),
        "locked": list(robot.locked),
        "symmetric": settings.symmetric,
        **{
            x: getattr(settings, x)
            for x in (*_BY_TASK, "mesh_folder", "mend_inertia", "must_stand")
        },
        "mirror": robot.mirror_images(),
        "pose": {k: x.pose for k, x in robot.motors.items() if k in own} | dict(robot.locked),
    }
    for setting in MOTOR_SETTINGS:
        values = {
            k: getattr(x, setting)
            for k, x in robot.motors.items()
            if setting in SETTINGS_BY_KIND[x.kind]
        }
        table[setting] = {name: 0.0 if x == np.inf else x for name, x in values.items()}
    return table


def _toml(value: Any) -> str:
    """Strings, finite numbers, booleans and lists of them are written alike in JSON and TOML."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def task_file(robot: Robot, file: str, settings: RobotSettings, given: Mapping[str, Any]) -> str:
    """The `given` settings that are not the robot's are passed on."""
    table = _robot_table(robot, file, settings)
    for name in _BY_TASK:
        if "task" in given and GROUP + name not in given:
            del table[name]
    others = {k: x for k, x in given.items() if not k.startswith(GROUP) and x != {}}
    lines = [f"# {' '.join(note.split())}." for note in robot.changes]
    lines += [f"{_toml(name)} = {_toml(x)}" for name, x in others.items()]
    lines += ["", "[robot]"]
    lines += [f"{name} = {_toml(x)}" for name, x in table.items() if not isinstance(x, dict)]
    for name, by_joint in table.items():
        if isinstance(by_joint, dict) and by_joint:
            lines += ["", f"[robot.{name}]{'  # 0 is none' * (name == 'speed_limit')}"]
            lines += [f"{_toml(joint)} = {_toml(x)}" for joint, x in by_joint.items()]
    text = "\n".join(lines) + "\n"
    return f"{_HEADER}{_digest(text)}\n{text}"


def is_as_written(text: str) -> bool:
    """Tell whether a task file is one of ours, which nobody has edited."""
    header, _, rest = text.partition("\n")
    return header == _HEADER + _digest(rest)
