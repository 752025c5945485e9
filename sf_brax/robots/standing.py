"""A robot is stood in C MuJoCo, with its motors holding its pose."""

import dataclasses
from typing import NamedTuple

import mujoco
import numpy as np

from sf_brax.errors import UsageError
from sf_brax.robots.own_motors import USUAL_STEP
from sf_brax.robots.robot import Robot

SECONDS = 1.5
_LEAST_HEIGHT, _MOST_TILT = 0.7, 15.0  # a share of its pose's, and degrees
_UNLIKE = 0.15  # of its height


class StandingResult(NamedTuple):
    height: float
    tilt: float  # degrees
    is_steadied: bool
    problem: str  # empty if it stands

    def refuse_if_fallen(self, robot: Robot) -> None:
        if self.problem:
            raise UsageError(
                f"{robot.file_name} does not stand: {self.problem}. To train it all the same, set "
                "robot.must_stand to false."
            )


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
    servos = [k for k in robot.actuated if k not in robot.wheels]
    worst = servos[abs(data.qpos[7:] - robot.column("pose"))[servos].argmax()]
    is_spent = abs(data.qfrc_actuator[6 + worst]) > 0.95 * robot.column("torque_limit")[worst]
    return (
        f"{what}. The joint {robot.joints[worst].name!r} gives way most"
        f"{', at its torque limit' * bool(is_spent)}. Change "
        f"robot.{'torque_limit' if is_spent else 'kp'}, robot.crouch or robot.pose"
    )


def _stood(robot: Robot, model: mujoco.MjModel) -> StandingResult:
    """No biped balances without a policy, so its base may only sink."""
    data, is_steadied = mujoco.MjData(model), len(robot.legs) == 2
    mujoco.mj_resetDataKeyframe(model, data, 0)
    if is_steadied:
        model.dof_armature[[0, 1, 3, 4, 5]] = 1e6 * robot.mass
    mujoco.mj_step(model, data, round(SECONDS / model.opt.timestep))
    tilt = float(np.degrees(np.arccos(np.clip(data.xmat[1, 8], -1, 1))))
    return StandingResult(
        float(data.qpos[2]), tilt, is_steadied, _problem(robot, model, data, tilt)
    )


def stand(robot: Robot, timestep: float, also_simple: bool = False) -> StandingResult:
    """Stand it on its own shapes, and if `also_simple` on those that it trains with too."""
    own = _stood(robot, robot.original_spec(None, timestep).compile())
    if own.problem or not also_simple:
        return own
    simple = _stood(robot, robot.simple_spec(None, timestep).compile())
    cause = simple.problem.partition(". The joint")[0]
    if not cause and abs(simple.height - own.height) > _UNLIKE * robot.height:
        cause = f"its base rests at {simple.height:.2f} m, and at {own.height:.2f} m on its own"
    fix = "Change robot.pose or robot.feet, or set robot.shapes to 'original'"
    return own._replace(problem=f"on the training shapes {cause}. {fix}" if cause else "")


def stiffened_to_stand(robot: Robot) -> Robot:
    """Double the gains of the legs' servos, if that is what it takes for the robot to stand."""
    if not stand(robot, USUAL_STEP).problem:
        return robot
    motors = dict(robot.motors)
    for name in (robot.joints[k].name for leg in robot.legs for k in leg.joints):
        motor = motors[name]
        motors[name] = dataclasses.replace(motor, kp=2 * motor.kp, kd=2 * motor.kd - motor.damping)
    note = "It sank to the ground with those PD gains, so the legs' are doubled (robot.kp, robot.kd)"
    stiffer = dataclasses.replace(robot, motors=motors, changes=(*robot.changes, note))
    return robot if stand(stiffer, USUAL_STEP).problem else stiffer
