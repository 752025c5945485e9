"""The file is the authority on its motors. What no robot could move with is replaced, and named."""

import collections
import dataclasses
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from sf_brax.errors import first_few
from sf_brax.robots.assembly import PASSIVE, VELOCITY, KinematicModel, Motor
from sf_brax.robots.drives import Drive
from sf_brax.robots.legs import Leg
from sf_brax.robots.motors import (
    ARM_RATE,
    ARMATURE_SECONDS,
    rounded,
    unit_torque,
    usual_motors,
    wheel_gains,
)
from sf_brax.robots.skeleton import HINGE

USUAL_STEP = 0.005  # seconds: the usual step of the physics
_LEAST_SATURATION = 0.15  # radians of error at which a servo reaches its torque limit
_STIFFEST, _SOFTEST_KNEE = 15.0, 0.3  # a leg's kp, in its units of torque
_SOFTEST = 0.1  # any other joint's kp, over the inferred one
_LEAST_LAG, _MOST_LAG = 0.008, 0.1  # kd / kp, in seconds
_SWING = 1.5  # torque limits that an action of 1 may ask of the file's own kp
_MOST_FRICTION = 0.3  # of the torque limit
_SPEEDS = (1.0, 500.0)  # rad/s. Exporters write 0, 1 or 1000 where nothing is known
_TIED_ARMATURE = 2e-5  # at least, times the mass and the square of the size
_MOST_DELAY = 0.08  # seconds
_WHEEL_KD = (0.1, 10.0)  # times the inferred one


class _Motors:
    def __init__(
        self,
        kinematics: KinematicModel,
        legs: Sequence[Leg],
        bearing: Collection[int],
        drives: Mapping[int, Drive],
    ) -> None:
        self._kinematics, self._legs, self._bearing = kinematics, legs, bearing
        self._joints, self._drives = kinematics.joints, drives
        self._usual = list(usual_motors(kinematics, legs, bearing).values())
        self._wheels = {leg.wheel: leg for leg in legs if leg.wheel is not None}
        # The legs' gains suit each other, so they are all kept or all replaced.
        faults = [self._fault(k) for k in drives if k in bearing and k not in self._wheels]
        self._legs_fault = next(filter(None, faults), "")
        self.notes: dict[str, list[str]] = collections.defaultdict(list)  # joints, by sentence

    def _note(self, k: int, text: str) -> None:
        self.notes[text].append(self._joints[k].name)

    def _fault(self, k: int) -> str:
        """Say what is wrong with the file's kp, if it has one."""
        kp, usual = self._drives[k].kp, self._usual[k]
        unit = unit_torque(self._kinematics, self._legs)
        if kp <= 0:
            return ""
        saturates = (
            self._joints[k].kind == HINGE and kp * _LEAST_SATURATION > self._joints[k].effort
        )
        if saturates or (k in self._bearing and kp > _STIFFEST * unit):
            return "so stiff that a policy could only switch between the torque limits"
        is_knee = any(k == leg.knee for leg in self._legs)
        least = _SOFTEST_KNEE * unit * is_knee if k in self._bearing else _SOFTEST * usual.kp
        return "too soft to carry the weight" if kp < least else ""

    def _resistance(self, k: int, motor: Motor) -> Motor:
        """Add the joint's damping and friction, and the motor's delay and speed limit."""
        joint, drive, limit = self._joints[k], self._drives[k], motor.torque_limit
        damping, friction = motor.damping + drive.damping, motor.friction
        delay, speed = drive.delay, drive.speed_limit
        if joint.kind == HINGE and damping * _SPEEDS[0] > limit:
            self._note(
                k, "Damping that the motor could not turn against is left out (robot.damping)"
            )
            damping = 0.0
        if friction > _MOST_FRICTION * limit:
            self._note(k, "Friction near the torque limit is left out (robot.friction)")
            friction = 0.0
        if delay > _MOST_DELAY:
            self._note(k, f"A latency of over {_MOST_DELAY:g} s is left out (robot.delay)")
            delay = 0.0
        if np.isfinite(speed) and not _SPEEDS[0] * (joint.kind == HINGE) < speed <= _SPEEDS[1]:
            self._note(
                k, "A speed limit that looks like a placeholder is left out (robot.speed_limit)"
            )
            speed = np.inf
        kd = motor.kd - motor.damping + damping
        return dataclasses.replace(
            motor, kd=kd, damping=damping, friction=friction, delay=delay, speed_limit=speed
        )

    def _wheel(self, k: int, motor: Motor) -> Motor:
        kd, scale = wheel_gains(self._kinematics, self._legs, self._wheels[k])
        own = self._drives[k].kd
        if _WHEEL_KD[0] * kd <= own <= _WHEEL_KD[1] * kd:
            self._note(k, "The PD gains are the file's")
            kd = own
        elif own or self._drives[k].kp:
            self._note(k, "The file's PD gains do not suit a wheel, and are replaced (robot.kd)")
        values = {"pose": 0.0, "kp": 0.0, "kd": kd + motor.damping, "swing": scale}
        return dataclasses.replace(motor, kind=VELOCITY, action_scale=scale, **values)

    def _servo(self, k: int, motor: Motor) -> Motor:
        drive, lag = self._drives[k], (motor.kd - motor.damping) / motor.kp
        fault = self._legs_fault if k in self._bearing else self._fault(k)
        if drive.kp > 0 and not fault:
            kp, kd = drive.kp, drive.kd + motor.damping
            if kd < _LEAST_LAG * kp:
                self._note(
                    k, "The file's kp is kept, but it would ring, so kd is raised (robot.kd)"
                )
                kd = rounded(lag * kp) + motor.damping
            else:
                self._note(k, "The PD gains are the file's")
        else:
            if drive.kp > 0:
                self._note(
                    k, f"The file's PD gains are {fault}, and are replaced (robot.kp, robot.kd)"
                )
            needed = min(motor.damping / _MOST_LAG, motor.torque_limit / _LEAST_SATURATION)
            kp, kd = max(motor.kp, rounded(needed)), motor.kd
        scale = motor.action_scale
        if kp > motor.kp:
            scale = min(scale, rounded(_SWING * motor.torque_limit / kp))
        return dataclasses.replace(motor, kp=kp, kd=kd, action_scale=scale, swing=scale)

    def _armature(self, k: int, motor: Motor) -> float:
        joint = self._joints[k]
        if own := joint.passive["armature"] + self._drives[k].armature:
            return own
        self._note(k, "The file has no rotor inertia, so one is added (robot.armature)")
        stiffest = max(motor.kd - motor.damping, motor.torque_limit / motor.speed_limit)
        return rounded(ARMATURE_SECONDS * stiffest)

    def _least_armature(self, k: int) -> float:
        """A light rod in a linkage would spoil the solver's 32-bit arithmetic."""
        kinematics = self._kinematics
        if not any(k in equality.joints for equality in kinematics.ties.equalities):
            return 0.0
        size = np.ptp([link.centre for link in kinematics.links], axis=0).max()
        size = self._legs[0].length if self._legs else size
        lever = size if self._joints[k].kind == HINGE else 1.0
        return rounded(_TIED_ARMATURE * kinematics.model.body_mass.sum() * lever**2)

    def _passive(self, k: int) -> Motor:
        """An explicit step needs some inertia under a stiff spring."""
        passive, usual = self._joints[k].passive, self._usual[k]
        armature, inertia = passive["armature"], 1 / self._kinematics.model.dof_invweight0[k]
        if (lacking := passive["stiffness"] * USUAL_STEP**2 / 2 - inertia) > 0:
            self._note(k, "A spring too stiff for a 5 ms step gets more inertia (robot.armature)")
            armature += rounded(lacking)
        if armature < (least := self._least_armature(k)):
            self._note(k, "A tied joint gets a little inertia, for the solver (robot.armature)")
            armature = least
        values = usual.pose, 0.0, usual.damping, 0.0, 0.0, armature, usual.damping, 0.0
        return Motor(*values, kind=PASSIVE, friction=usual.friction)

    def _quick_enough(self, motor: Motor) -> Motor:
        """An inferred servo must also swing its own rotor, which may outweigh a finger."""
        kp, kd = (rounded(motor.armature * x) for x in (ARM_RATE**2, ARM_RATE))
        if kp <= motor.kp:
            return motor
        return dataclasses.replace(motor, kp=kp, kd=max(motor.kd, kd))

    def motor(self, k: int) -> Motor:
        if k not in self._drives:
            return self._passive(k)
        motor, effort = self._usual[k], self._joints[k].effort
        if motor.torque_limit == rounded(effort):
            motor = dataclasses.replace(motor, torque_limit=effort)
        else:
            self._note(
                k, "The file has no plausible torque limit, so one is given (robot.torque_limit)"
            )
        motor = self._resistance(k, motor)
        motor = self._wheel(k, motor) if k in self._wheels else self._servo(k, motor)
        speed = min(motor.speed_limit, motor.damped_speed)
        motor = dataclasses.replace(motor, armature=self._armature(k, motor), speed_limit=speed)
        is_files = motor.kp == self._drives[k].kp
        return motor if is_files or k in self._bearing else self._quick_enough(motor)


def infer_motors(
    kinematics: KinematicModel,
    legs: Sequence[Leg],
    bearing: Collection[int],
    drives: Mapping[int, Drive],
    changes: list[str],
) -> dict[str, Motor]:
    """Return each joint's motor, for the current pose. A joint without a drive is passive."""
    inferred = _Motors(kinematics, legs, bearing, drives)
    motors = {joint.name: inferred.motor(k) for k, joint in enumerate(kinematics.joints)}
    for text, names in inferred.notes.items():
        changes.append(f"{text}: {'all motors' if len(names) == len(drives) else first_few(names)}")
    if damped := sum(x.damping > 0 and x.kind != PASSIVE for x in motors.values()):
        changes.append(f"{damped} joints have damping in the file, which is part of their kd")
    return motors
