"""These are what a robot's class and the controller exchange, and what both know of the joints."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import mujoco
import numpy as np

VERSION = 4  # of policy.json
Array = Any
About = dict[str, Any]  # the contents of policy.json


class Refused(Exception):
    """A run cannot start, for a cause that its user can mend."""


class Tracked(NamedTuple):
    """A tracker gives an object's pose, in the frame of the arm's base."""

    time: float  # when it was seen, by the clock of `now()`
    position: Array
    orientation: Array  # a quaternion, w first


class Sensors(NamedTuple):
    """The readings, in SI units and policy.json's order. The IMU's frame has x ahead and z up."""

    time: float  # when the oldest of these was measured, by the clock of `now()`
    joint_positions: Array
    joint_velocities: Array
    angular_velocity: Array = None  # the gyroscope's. An arm needs neither this nor the next
    gravity: Array = None  # a unit vector: [0, 0, -1] when level
    linear_velocity: Array = None  # these two only if policy.json observes them
    height_scan: Array = None
    fault: str = ""  # what the robot itself finds wrong, such as a hot motor
    orientation: Array = None  # only to imitate: the IMU's quaternion, w first, with any heading
    tracked: Tracked | None = None  # only to lift: the object, when it was last seen


class Motors(NamedTuple):
    """A motor's torque is to be kp * (target - angle) - kd * speed.

    A wheel's target is a speed, and its torque is to be kd * (target - speed).
    """

    targets: Array
    kp: Array
    kd: Array


_PLAIN_MOTOR = {"kind": "position", "speed_limit": None, "strength": 1.0, "back_emf": 0.0}


def upgraded(about: About) -> About:
    """An older policy.json gets the keys that it lacks. Version 1 has no rest pose."""
    if about["version"] >= VERSION:
        return about
    is_passive = about["simulation"].get("kd_is_joint_damping", False)
    joints = [
        _PLAIN_MOTOR | {"passive_kd": joint["kd"] * is_passive, "rest": None} | joint
        for joint in about["joints"]
    ]
    ending = {"stop_seconds": 1.5, "lie_down_seconds": 3.0, "fade_seconds": 1.5}
    return about | {
        "joints": joints,
        "driven": [joint["name"] for joint in joints if joint["is_driven"]],
        "skill": {"kind": "velocity"},
        "recovery": None,
        "safety": ending | {"late_seconds": 0.04} | about["safety"],
        "clock": about["clock"] and {"stops": False} | about["clock"],
    }


def with_locked(about: About, gains: Mapping[str, Mapping[str, float]]) -> About:
    """Add the locked joints that `gains` names to the end of the joints, so that they are held.

    Each has its `kp`, `kd` and `torque_limit` there.
    """
    about = upgraded(about)
    held = _PLAIN_MOTOR | {"is_driven": False, "limits": None, "action_scale": 0.0}
    joints = list(about["joints"])
    for name, own in gains.items():
        angle = about["locked_joints"][name]
        joints.append({**held, "name": name, "default": angle, "rest": angle, **own})
    return about | {"joints": joints}


def axes_of(quaternion: Array) -> Array:
    """Return the rotation matrix, whose columns are the turned frame's axes."""
    mujoco.mju_quat2Mat(axes := np.zeros(9), np.divide(quaternion, np.linalg.norm(quaternion)))
    return axes.reshape(3, 3)


def column(about: About, key: str) -> Array:
    """Return one number of every joint. A limit that it does not have is infinite."""
    return np.array([np.inf if x[key] is None else x[key] for x in about["joints"]], float)


def readings(about: About) -> dict[str, str]:
    """Return the axes of each field of `Sensors` that the bundle needs from its IMU."""
    if not about["imu"]:
        return {}
    usual = {"angular_velocity": "xyz", "gravity": "xyz"}
    is_aligned = any(entry["source"] == "orientation_error" for entry in about["observations"])
    return usual | {"orientation": "wxyz"} if is_aligned else usual


def wheels(about: About) -> Array:
    return np.array([joint["kind"] == "velocity" for joint in about["joints"]])
