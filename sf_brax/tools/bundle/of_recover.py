"""The wiring of a task that gets up, and the check that a walker is of the same robot."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sf_brax.errors import UsageError, first_few
from sf_brax.robots.robot import Robot
from sf_brax.robots.skeleton import Floats
from sf_brax.tasks import fallen, rising, smoothing
from sf_brax.tasks.env import TaskEnv
from sf_brax.tools.bundle.description import Wiring
from sf_brax.tools.bundle.runtime.interface import axes_of

_PATIENCE = 2.0  # A get-up may take this many times as long as training allowed.
_TOLERANCE = 1e-3


def _falls(env: TaskEnv) -> dict[str, Any]:
    """Return the falls on each side, the squarest first. Training had other falls."""
    robot = env.scene.robot
    falls = np.array(env.scene.assets["starts"][fallen.STARTS :][: fallen.STARTS], float)
    ahead, left, up = np.transpose([axes_of(qpos[3:7])[2] for qpos in falls])
    belly = ahead if len(robot.legs) == 2 else -up  # how far it points up
    heights = {"back": belly, "front": -belly, "left": -left, "right": left}
    names, most = [joint.name for joint in robot.joints], np.max(list(heights.values()), 0)

    def on_side(height: Floats) -> list[dict[str, Any]]:
        """A robot that never comes to rest on this side gets the fall that is nearest to it."""
        order = np.argsort(-height, kind="stable")
        own = order[height[order] == most[order]].tolist() or order[:1]
        return [
            {"height": x[2], "orientation": x[3:7], "angles": dict(zip(names, x[7:], strict=True))}
            for x in falls[own].round(5).tolist()
        ]

    return {side: on_side(height) for side, height in heights.items()}


def skill_of(env: TaskEnv) -> dict[str, Any] | None:
    if type(env.task.action) is not smoothing.SmoothTargets or env.task.command:
        return None
    skill = {
        "kind": "recover",
        "action_filter": float(smoothing.share_of(env.settings)),
        "get_up_seconds": _PATIENCE * env.settings["recover.seconds"],
        "standing": {"tilt": rising.MOST_TILT, "joint_error": rising.MOST_RMS_ERROR},
        "standing_seconds": 0.5,
        "hand_over_seconds": 0.3,
    }
    return {"skill": skill, "commands": {}, "falls": _falls(env)}


def _facts(robot: Robot) -> dict[str, Any]:
    """Return what is the robot's own, and no choice of a task's, by its name in a message."""
    facts = {"the mass": robot.mass}
    facts |= {f"the locked angle of {name}": x for name, x in robot.locked.items()}
    for link in robot.links:
        parent = robot.links[max(link.parent, 0)]
        distance = np.linalg.norm(link.origin - parent.origin)
        facts[f"the distance from {parent.name} to {link.name}"] = float(distance)
    for joint, motor in zip(robot.joints, robot.motors.values(), strict=True):
        for name in ("torque_limit", "speed_limit", "damping"):
            facts[f"the {name} of {joint.name}"] = getattr(motor, name)
        for name, limit in zip(("lower", "upper"), joint.limits, strict=True):
            facts[f"the {name} limit of {joint.name}"] = limit
    return facts


def _differences(one: Robot, other: Robot) -> Iterator[str]:
    if strays := sorted({*one.motors, *one.locked} ^ {*other.motors, *other.locked}):
        yield f"only one of them has {first_few(strays)}"
    if one.links[0].name != other.links[0].name:
        yield f"the IMU is on {one.links[0].name}, and on {other.links[0].name}"
    for name, motor in one.motors.items():
        if (kind := other.motors.get(name, motor).kind) != motor.kind:
            yield f"{name} is a {motor.kind} joint, and a {kind} one"
    theirs = _facts(other)
    for name, value in _facts(one).items():
        if not np.isclose(value, theirs.get(name, value), _TOLERANCE, _TOLERANCE):
            yield f"{name} is {value:.4g}, and {theirs[name]:.4g}"


def check_pair(walker: Wiring, recovery: Wiring) -> None:
    """Poses, gains, scales and driven joints may differ, since each policy keeps its own."""
    if not walker.walks or not walker.robot:
        raise UsageError("--recovery goes with an --experiment of a velocity: task.")
    if recovery.skill["kind"] != "recover" or not recovery.robot:
        raise UsageError("--recovery must name a run of a recover: task.")
    if difference := next(_differences(walker.robot, recovery.robot), None):
        raise UsageError(
            f"The walker and --recovery were trained on different robots: {difference}. Train "
            "both on one file, with the same robot settings."
        )
    if walker.control_seconds != recovery.control_seconds:
        raise UsageError(
            f"The walker acts every {walker.control_seconds:g} s, and --recovery every "
            f"{recovery.control_seconds:g} s. Train both with the same control.seconds."
        )
    if walker.locked.keys() - recovery.locked and recovery.locked.keys() - walker.locked:
        raise UsageError(
            "The walker and --recovery each move a joint that the other has locked, so neither's "
            "model can simulate both. Train one of them with the other's robot.locked."
        )
