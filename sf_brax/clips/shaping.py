"""These functions resample a robot's frames, mirror them, and close them into a loop."""

import numpy as np
from scipy.spatial.transform import Rotation

from sf_brax.clips.kinematics import rotations, with_root
from sf_brax.clips.take import BadClip
from sf_brax.physics.mirror import Swap
from sf_brax.robots.robot import Robot
from sf_brax.robots.skeleton import HINGE, Floats

_MIRRORED_ROOT = np.array([1, -1, 1, 1, -1, 1, -1])
_LOOP_ANGLE, _LOOP_TILT, _LOOP_HEIGHT = 0.5, 0.25, 0.1  # radians, and lengths of the leg


def endless_joints(robot: Robot) -> list[int]:
    """Return the hinges that have no limits, such as wheels."""
    return [k for k, x in enumerate(robot.joints) if x.kind == HINGE and np.isinf(x.limits).all()]


def resampled(qpos: Floats, frames_per_step: float, keeps_end: bool) -> Floats:
    """If it `keeps_end`, the time is stretched by less than a step, to end on the last frame."""
    last = len(qpos) - 1
    places: Floats
    if keeps_end:
        places = np.linspace(0, last, max(round(last / frames_per_step), 1) + 1)
    else:
        places = np.arange(int(last / frames_per_step + 1e-6) + 1) * frames_per_step
    before = np.minimum(places.astype(int), last - 1)
    share, first, second = (places - before)[:, None], qpos[before], qpos[before + 1]
    blended, start = first + share * (second - first), rotations(first)
    turns = start * Rotation.from_rotvec(share * (start.inv() * rotations(second)).as_rotvec())
    return with_root(blended, blended[:, :3], turns)


def mirrored(robot: Robot, qpos: Floats, joints: list[int], swap: Swap) -> Floats:
    """Reflect frames in the x-z plane. `swap` is of `joints`, and the others take their pose."""
    image, columns = np.tile(robot.home(), (len(qpos), 1)), 7 + np.array(joints)
    image[:, :7], image[:, columns] = qpos[:, :7] * _MIRRORED_ROOT, swap(qpos[:, columns])
    return image


def looped(robot: Robot, qpos: Floats) -> Floats:
    """Spread the gap between the last frame and the first over all, but for place and heading."""
    turns, gaps = rotations(qpos), qpos[0] - qpos[-1]
    gaps[:2] = gaps[7 + np.array(robot.wheels, int)] = 0
    *_, z, w = (turns[-1] * turns[0].inv()).as_quat()
    heading = Rotation.from_rotvec([0, 0, 2 * np.arctan2(z, w)])
    tilt = (turns[-1].inv() * heading * turns[0]).as_rotvec()
    worst = max(robot.driven, key=lambda k: abs(gaps[7 + k]))
    for what, gap, most, unit in (
        (robot.joints[worst].name, abs(gaps[7 + worst]), _LOOP_ANGLE, "rad"),
        ("the root's tilt", np.linalg.norm(tilt), _LOOP_TILT, "rad"),
        ("the root's height", abs(gaps[2]), _LOOP_HEIGHT * robot.leg_length, "m"),
    ):
        if gap > most:
            raise BadClip(
                f"does not loop: {what} ends {gap:.2f} {unit} from where it began, and may be "
                f"{most:.2f} off. Cut it to whole cycles, or leave out motion.loop."
            )
    shares = np.linspace(0, 1, len(qpos))[:, None]
    closed = qpos + shares * gaps
    return with_root(closed, closed[:, :3], turns * Rotation.from_rotvec(shares * tilt))
