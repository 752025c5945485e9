"""A flawed robot is a bundle's simulation with what a trial does to it."""

import copy
from pathlib import Path

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from sf_brax.tools.bundle.runtime.interface import About, Array, Motors, Sensors, column
from sf_brax.tools.bundle.runtime.simulation import Simulation
from sf_brax.tools.bundle.stress.trials import Trial

BLOWN_UP = "the physics blew up"
_PUSH_SECONDS = 2.0


def direction(rng: np.random.Generator) -> Array:
    """Draw a level unit vector."""
    angle = rng.uniform(0, 2 * np.pi)
    return np.array([np.cos(angle), np.sin(angle), 0])


def _model_for(trial: Trial, about: About, usual: mujoco.MjModel) -> mujoco.MjModel:
    model = copy.copy(usual)
    model.actuator_delay[:] += trial.delay
    model.sensor_delay[model.sensor_history[:, 0] > 0] += trial.sensor_delay
    if trial.floor_friction is not None:
        model.geom_friction[:, 0] = model.pair_friction[:, :2] = trial.floor_friction
    masses = model.body_mass * (model.body_rootid == model.jnt_bodyid[0])
    model.body_mass[masses.argmax()] += trial.payload * masses.sum()
    model.body_gravcomp[:] *= trial.compensation
    if name := about["skill"].get("object"):
        for values in (model.body(name).mass, model.body(name).inertia):
            values *= trial.object_mass
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


class Flawed(Simulation):
    """Its servos close their loops on its wrong encoders. It notes each physics step's loads."""

    def __init__(
        self, about: About, model: mujoco.MjModel, trial: Trial, rng: np.random.Generator
    ) -> None:
        super().__init__(about, Path(), _model_for(trial, about, model))
        self.trial, self.rng = trial, rng
        self.torques: list[Array] = []
        self.joint_speeds: list[Array] = []
        turns = model.jnt_type[model.dof_jntid[self.speeds]] == mujoco.mjtJoint.mjJNT_HINGE
        self.offsets = trial.offset * rng.choice([-1, 1], len(self.servos)) * ~self.wheels * turns
        self.gyro_bias = trial.gyro_bias * rng.choice([-1, 1], 3) / np.sqrt(3)
        self.mounting = Rotation.from_rotvec(trial.imu_tilt * direction(rng)).as_matrix()
        self._wear_motors()

    def read(self) -> Sensors:
        true = super().read()
        sensors = true._replace(joint_positions=true.joint_positions + self.offsets)
        if not self.about["imu"]:
            return sensors
        return sensors._replace(
            angular_velocity=true.angular_velocity @ self.mounting + self.gyro_bias,
            gravity=true.gravity @ self.mounting,
            orientation=self._misread(true.orientation) if self.has_orientation else None,
        )

    def write(self, motors: Motors) -> None:
        super().write(motors._replace(targets=motors.targets - self.offsets))

    def push_if_due(self, step: int) -> None:
        every = round(_PUSH_SECONDS / self.about["control_seconds"])
        if self.trial.push and step and step % every == 0:
            self.data.qvel[:3] += self.trial.push * direction(self.rng)

    def has_blown_up(self) -> bool:
        return bool(self.data.warning[mujoco.mjtWarning.mjWARN_BADQACC].number)

    def _wear_motors(self) -> None:
        model, limits = self.model, np.nan_to_num(column(self.about, "torque_limit"), posinf=0)
        model.dof_frictionloss[self.speeds] += self.trial.joint_friction * limits
        model.dof_damping[self.speeds] -= (1 - self.trial.strength) * self.back_emf
        for values in (self.strength, self.back_emf):
            values *= self.trial.strength
        for limit in (model.actuator_forcerange, model.jnt_actfrcrange):
            limit *= self.trial.strength

    def _misread(self, orientation: Array) -> Array:
        drift = Rotation.from_rotvec([0, 0, self.trial.heading_drift * self.now()])
        true = Rotation.from_quat(np.roll(orientation, -1))
        return np.roll((drift * true * Rotation.from_matrix(self.mounting)).as_quat(), 1)

    def _step(self) -> None:
        speeds = self.data.qvel[self.speeds]
        super()._step()
        self.joint_speeds.append(speeds)
        self.torques.append(self.data.qfrc_actuator[self.speeds] - self.back_emf * speeds)
