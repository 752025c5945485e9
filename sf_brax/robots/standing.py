"""A robot is stood in C MuJoCo, on its own shapes, with its motors holding its pose."""

from typing import NamedTuple

import mujoco
import numpy as np

from sf_brax.robots.robot import Robot

SECONDS = 1.5
_LEAST_HEIGHT, _MOST_TILT = 0.7, 15.0  # a share of its pose's, and degrees


class StandingResult(NamedTuple):
    height: float
    tilt: float  # degrees
    is_steadied: bool
    problem: str  # empty if it stands


def _problem(robot: Robot, model: mujoco.MjModel, data: mujoco.MjData, tilt: float) -> str:
    feet = {0} | {leg.foot + 1 for leg in robot.legs}
    pairs = model.geom_bodyid[data.contact.geom].tolist()
    touching = [body for pair in pairs if 0 in pair for body in pair if body not in feet]
    if data.time < SECONDS / 2:
        return "its physics blows up. Look at its inertias, or lower robot.kp and robot.kd"
    if not touching and tilt < _MOST_TILT and data.qpos[2] > _LEAST_HEIGHT * robot.height:
        return ""
    what = f"its base sinks from {robot.height:.2f} to {data.qpos[2]:.2f} m"
    what += f" and tilts by {tilt:.0f} degrees"
    if touching:
        what += f", and {robot.links[touching[0] - 1].name!r} touches the ground"
    worst = int(abs(data.qpos[7:] - robot.column("pose")).argmax())
    is_spent = abs(data.actuator_force[worst]) > 0.95 * robot.column("torque_limit")[worst]
    return (
        f"{what}. The joint {robot.joints[worst].name!r} gives way most"
        f"{', at its torque limit' * bool(is_spent)}. Change "
        f"robot.{'torque_limit' if is_spent else 'kp'}, robot.crouch or robot.pose"
    )


def stand(robot: Robot, timestep: float) -> StandingResult:
    """No biped balances without a policy, so its base may only sink."""
    model = robot.original_spec(None, timestep).compile()
    data, is_steadied = mujoco.MjData(model), len(robot.legs) == 2
    mujoco.mj_resetDataKeyframe(model, data, 0)
    if is_steadied:
        model.dof_armature[[0, 1, 3, 4, 5]] = 1e6 * robot.mass
    mujoco.mj_step(model, data, round(SECONDS / timestep))
    tilt = float(np.degrees(np.arccos(np.clip(data.xmat[1, 8], -1, 1))))
    return StandingResult(
        float(data.qpos[2]), tilt, is_steadied, _problem(robot, model, data, tilt)
    )
