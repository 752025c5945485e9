"""A robot's kinematics, for many frames at once."""

from collections.abc import Sequence

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from sf_brax.clips.take import BadClip
from sf_brax.robots.assembly import KinematicModel
from sf_brax.robots.feet import is_slack
from sf_brax.robots.robot import Robot
from sf_brax.robots.shapes import Ball
from sf_brax.robots.skeleton import SLIDE, Floats

_CLOSED, _OPEN = 1e-5, 0.02  # gaps of a chain that is solved, and of one that cannot be
_ITERATIONS, _LONGEST_STEP, _DAMPING = 40, 0.3, 1e-8


def rotations(qpos: Floats) -> Rotation:
    """Return the root's rotation in each frame."""
    return Rotation.from_quat(qpos[:, [4, 5, 6, 3]])


def with_root(qpos: Floats, positions: Floats, turns: Rotation) -> Floats:
    """Return the frames with another root, whose quaternion's sign is continuous."""
    quaternions = turns.as_quat()[:, [3, 0, 1, 2]]
    flips = (quaternions[1:] * quaternions[:-1]).sum(1) < 0
    signs = np.cumprod(np.where([quaternions[0, 0] < 0, *flips.tolist()], -1, 1))
    return np.hstack([positions, quaternions * signs[:, None], qpos[:, 7:]])


def ball_centres(robot: Robot, qpos: Floats, balls: Sequence[Ball]) -> Floats:
    """Return where the balls are, as `[frame, ball, 3]`."""
    angles = iter(qpos[:, 7:].T)
    turns, shifts = [rotations(qpos).as_matrix()], [qpos[:, :3]]  # from the reference pose
    for link in robot.links[1:]:
        turn, shift = turns[link.parent], shifts[link.parent]
        for joint in link.joints:
            travel = (next(angles) - joint.reference)[:, None] * joint.axis
            if joint.kind == SLIDE:
                shift = shift + np.einsum("fij,fj->fi", turn, travel)
            else:
                before, turn = turn, turn @ Rotation.from_rotvec(travel).as_matrix()
                shift = shift + (before - turn) @ joint.anchor
        turns.append(turn)
        shifts.append(shift)
    return np.stack([shifts[x.link] + turns[x.link] @ x.centre for x in balls], axis=1)


def with_chains_closed(robot: Robot, qpos: Floats) -> Floats:
    """Move the passive joints as little as closes the robot's chains and couplings."""
    passive = [k for k in robot.tied if k not in robot.actuated]
    free = [k for k in passive if not is_slack(robot.joints[k])]
    if not free:
        return qpos
    kinematics, closed = KinematicModel(robot.links, robot.ties), qpos.copy()
    model, data = kinematics.model, kinematics.data
    model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
    correction, damping = np.zeros(len(free)), _DAMPING * np.eye(len(free))
    for frame, angles in enumerate(closed[:, 7:]):
        given = angles[free]
        angles[free] += correction  # the last frame's keeps a linkage from folding the other way
        for _ in range(_ITERATIONS):
            data.qpos = angles
            mujoco.mj_fwdPosition(model, data)
            gaps = data.efc_pos[: data.ne]
            slopes = data.efc_J.reshape(-1, model.nv)[: data.ne, free]
            step = np.linalg.solve(slopes.T @ slopes + damping, slopes.T @ gaps)
            if abs(slopes @ step).max() < _CLOSED:
                break
            angles[free] -= step * min(1.0, _LONGEST_STEP / abs(step).max())
        if abs(gaps).max() > _OPEN:
            name = robot.ties.equalities[data.efc_id[abs(gaps).argmax()]].name
            raise BadClip(
                f"has angles at which the equality {name!r} cannot hold, {frame / len(qpos):.0%} "
                "of the way through. Retarget it with the robot's closed chains."
            )
        correction = angles[free] - given
    return closed
