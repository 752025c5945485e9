"""An arm's servos must place its hand, and its gripper's must hold an object."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from sf_brax.robots.assembly import KinematicModel, Motor
from sf_brax.robots.gripper import Gripper
from sf_brax.robots.motors import ARMATURE_SECONDS, rounded
from sf_brax.robots.robot import Robot
from sf_brax.robots.skeleton import Floats

_RATE = 25.0  # rad/s, of a critically damped joint
_STICKS = 0.004  # radians: dry friction stops a joint no further from its target
_LEAST_LAG = 0.04  # kd / kp, in seconds
_STROKE_SECONDS, _SLOWEST_STROKE = 0.3, 0.8  # at the top speed, and from rest with a heavy rotor
_SATURATES = 0.15  # of the stroke: a motor that is this far from its target gives the whole force


def placing_motors(robot: Robot, joints: Sequence[int], pose: Floats) -> dict[str, Motor]:
    """Return motors for these joints that follow a target in this pose, and do not overshoot."""
    (kinematics := KinematicModel(robot.links)).pose(pose)
    inertias, motors = kinematics.inertias(), {}
    for joint, inertia in ((robot.joints[k], inertias[k]) for k in joints):
        motor = robot.motors[joint.name]
        inertia += motor.armature - joint.passive["armature"]
        kp = rounded(max(motor.kp, inertia * _RATE**2, motor.friction / _STICKS))
        kd = rounded(max(2 * np.sqrt(kp * inertia), _LEAST_LAG * kp, motor.kd))
        armature = joint.passive["armature"] or max(motor.armature, rounded(ARMATURE_SECONDS * kd))
        motors[joint.name] = dataclasses.replace(motor, kp=kp, kd=kd, armature=armature)
    return motors


def gripping_motors(robot: Robot, gripper: Gripper, force: float) -> dict[str, Motor]:
    """Return the gripper's motors, as a real one is run: to a position, with a limit on its force.

    Each finger presses with `force`, if the motor can. By virtual work, that takes the force times
    the gap's change for each unit of the motors' travel, and more where friction takes its part.
    """
    joints, travels = [robot.joints[k] for k in gripper.joints], np.ptp(gripper.poses, axis=0)
    friction = robot.column("friction")[list(gripper.joints)] @ travels
    rotors = np.array([joint.passive["armature"] for joint in joints]) @ travels**2
    work = max(force * np.ptp(gripper.gaps), 2 * rotors / _SLOWEST_STROKE**2) + 2 * friction
    motors, count = {}, len(gripper.motors)
    for k, stroke in zip(gripper.motors, np.ptp(gripper.strokes, axis=0), strict=True):
        joint, motor = robot.joints[k], robot.motors[robot.joints[k].name]
        speed = min(rounded(stroke / _STROKE_SECONDS), motor.speed_limit)
        limit = min(rounded(max(work / (stroke * count), motor.damping * speed)), joint.effort)
        kp, drag = rounded(limit / (_SATURATES * stroke)), limit / speed
        armature = max(joint.passive["armature"], rounded(2 * ARMATURE_SECONDS * drag))
        inertia = max(armature, rotors / (stroke**2 * count))
        kd = rounded(max(drag, np.sqrt(2 * kp * inertia), motor.damping))
        motors[joint.name] = dataclasses.replace(
            motor, kp=kp, kd=kd, armature=armature, torque_limit=limit, speed_limit=speed
        )
    return motors
