"""A bundle's model has its latency as stock MuJoCo's delays of actuators and sensors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import mujoco

from sf_brax.tools.bundle.runtime.simulation import ANGLE, GYRO, ORIENTATION, SPEED, UP

_SPARE_SECONDS = 0.05  # Each buffer has room for a delay that is this much longer.
_LINEAR = 1  # A physics step in which a target arrives gets a blend, as in the env.


@dataclass(frozen=True)
class Latency:
    motors: Mapping[str, float] = field(default_factory=dict)  # in seconds, by joint
    sensors: float = 0.0

    def add_to(
        self,
        spec: mujoco.MjSpec,
        imu: str | None,
        control_seconds: float,
        with_orientation: bool = False,
    ) -> None:
        """Delay the actuators, and add the sensors that the bundle's simulation reads."""
        kinds, objects = mujoco.mjtSensor, mujoco.mjtObj

        def delay(element: mujoco.MjsActuator | mujoco.MjsSensor, seconds: float) -> None:
            longest = seconds + max(_SPARE_SECONDS, control_seconds)
            element.delay, element.interp = seconds, _LINEAR
            element.nsample = math.ceil(longest / spec.option.timestep) + 1

        def sensor(name: str, kind: int, objtype: int, objname: str) -> mujoco.MjsSensor:
            added = spec.add_sensor(name=name, type=kind, objtype=objtype, objname=objname)
            delay(added, self.sensors)
            return added

        if imu:
            sensor(GYRO, kinds.mjSENS_GYRO, objects.mjOBJ_SITE, imu)
            up = sensor(UP, kinds.mjSENS_FRAMEZAXIS, objects.mjOBJ_XBODY, "world")
            up.reftype, up.refname = objects.mjOBJ_SITE, imu
        if imu and with_orientation:
            sensor(ORIENTATION, kinds.mjSENS_FRAMEQUAT, objects.mjOBJ_SITE, imu)
        for actuator in spec.actuators:
            joint = actuator.target
            delay(actuator, self.motors.get(joint, 0.0))
            sensor(ANGLE.format(joint), kinds.mjSENS_JOINTPOS, objects.mjOBJ_JOINT, joint)
            sensor(SPEED.format(joint), kinds.mjSENS_JOINTVEL, objects.mjOBJ_JOINT, joint)

    def set_in(self, model: mujoco.MjModel) -> None:
        """Change the delays of a model that has been through `add_to`."""
        joints = [model.joint(k).name for k in model.actuator_trnid[:, 0]]
        model.actuator_delay[:] = [self.motors.get(name, 0.0) for name in joints]
        model.sensor_delay[model.sensor_history[:, 0] > 0] = self.sensors
