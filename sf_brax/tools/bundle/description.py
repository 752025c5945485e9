"""The wiring of a policy to its robot, and `policy.json`, which describes it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import mujoco
import numpy as np

from sf_brax.robots.robot import Robot
from sf_brax.robots.skeleton import Floats
from sf_brax.tasks import Sensor
from sf_brax.tasks.kinds import VELOCITY
from sf_brax.tools.bundle.latency import Latency
from sf_brax.tools.bundle.rest_pose import rest_pose
from sf_brax.tools.bundle.runtime.interface import VERSION

_SAFETY = {
    "ramp_seconds": 1.0,
    "stale_seconds": 0.1,
    "late_seconds": 0.04,
    "tilt_radians": 1.05,
    "stop_seconds": 1.5,
    "lie_down_seconds": 3.0,
    "fade_seconds": 1.5,
}


class Feature(NamedTuple):
    """One entry of the actor's observation."""

    sensor: Sensor
    size: int  # of one step of its history
    history: int = 1
    delay_steps: int = 0
    name: str = ""  # if that is not its sensor's


@dataclass(frozen=True)
class Wiring:
    spec: mujoco.MjSpec  # its servos have the gains, and it needs no file but `assets`
    assets: Mapping[str, bytes]
    start: Sequence[float]  # a `qpos`, with the joints in their default pose
    imu: str | None  # An arm has none.
    control_seconds: float
    features: Sequence[Feature]
    action_scales: Mapping[str, float]  # of the driven joints, in the actions' order
    commands: Mapping[str, Sequence[float]]  # the trained range of each of a command's numbers
    skill: Mapping[str, Any] = field(default_factory=lambda: {"kind": VELOCITY})
    files: Mapping[str, bytes] = field(default_factory=dict)  # which the skill names
    # By side, the falls in which a simulation may start. The first lies most squarely on it.
    falls: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    tracker_delay: float = 0.0  # in a simulation
    robot: Robot | None = None  # of a task
    clock: Mapping[str, Any] | None = None
    height_scan: Mapping[str, Any] | None = None
    locked: Mapping[str, float] = field(default_factory=dict)
    imu_lags_one_step: bool = False
    gait_lift: float | None = None
    tied: Sequence[str] = ()  # the joints in couplings and on closed chains
    # By joint, what policy.json says of a motor if that is not what `spec` shows.
    motors: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    latency: Latency = field(default_factory=Latency)
    # For the export's check: settings without noise, the latency under those, and words of the
    # state to overwrite.
    quiet: Mapping[str, Any] = field(default_factory=dict)
    quiet_latency: Latency = field(default_factory=Latency)
    words: Mapping[str, float] = field(default_factory=dict)

    @property
    def walks(self) -> bool:
        return bool(self.skill["kind"] == VELOCITY)


def _joint(wiring: Wiring, model: mujoco.MjModel, servo: int, rest: Floats) -> dict[str, Any]:
    joint, motor = model.joint(model.actuator_trnid[servo, 0]), model.actuator(servo)
    limits = motor.ctrlrange if motor.ctrllimited[0] else joint.range if joint.limited[0] else None
    torques = [motor.forcerange[1]] * int(motor.forcelimited[0])
    torques += [model.jnt_actfrcrange[joint.id, 1]] * int(model.jnt_actfrclimited[joint.id])
    return {
        "name": joint.name,
        "kind": "position",
        "is_driven": joint.name in wiring.action_scales,
        "default": float(wiring.start[joint.qposadr[0]]),
        "rest": round(float(rest[joint.qposadr[0]]), 4),
        "kp": float(motor.gainprm[0]),
        "kd": float(joint.damping[0] - motor.biasprm[2]),
        "passive_kd": float(joint.damping[0]),
        "limits": None if limits is None else limits.tolist(),
        "torque_limit": float(min(torques)) if torques else None,
        "speed_limit": None,
        "action_scale": float(wiring.action_scales.get(joint.name, 0)),
        "strength": 1.0,
        "back_emf": 0.0,
        "delay": wiring.latency.motors.get(joint.name, 0.0),
        **wiring.motors.get(joint.name, {}),
    }


def _servos(wiring: Wiring, model: mujoco.MjModel) -> list[int]:
    """List the servos: the driven ones in the actions' order, and the others in their places."""
    names = [model.joint(k).name for k in model.actuator_trnid[:, 0]]
    driven = map(names.index, wiring.action_scales)
    return [next(driven) if name in wiring.action_scales else k for k, name in enumerate(names)]


def _entry(feature: Feature) -> dict[str, Any]:
    sensor = feature.sensor
    return {
        "name": feature.name or sensor.name.lower(),
        "source": sensor.name.lower(),
        "size": feature.size,
        "history": feature.history,
        "delay_steps": feature.delay_steps,
        "history_order": "newest_first",
        "frame": sensor.frame,
        "unit": sensor.unit,
        "scale": 1.0,
        "meaning": sensor.meaning,
        "is_measurable": not sensor.needs,
    }


def document(wiring: Wiring, model: mujoco.MjModel, origin: Mapping[str, Any]) -> dict[str, Any]:
    start = np.array(wiring.start, float)
    rest = rest_pose(model, start, wiring.tied) if wiring.imu else start
    own = np.flatnonzero(model.jnt_type != mujoco.mjtJoint.mjJNT_FREE).tolist()
    passive = [k for k in own if k not in model.actuator_trnid[:, 0]]
    return {
        "version": VERSION,
        **origin,
        "skill": dict(wiring.skill),
        "recovery": None,
        "policy": "policy.onnx",
        "model": "model.xml",
        "imu": wiring.imu,
        "control_seconds": wiring.control_seconds,
        "observations": [_entry(feature) for feature in wiring.features],
        "joints": [_joint(wiring, model, servo, rest) for servo in _servos(wiring, model)],
        "driven": list(wiring.action_scales),
        "passive_joints": [model.joint(k).name for k in passive],
        "locked_joints": dict(wiring.locked),
        "commands": {axis: list(ends) for axis, ends in wiring.commands.items()},
        "clock": wiring.clock,
        "gait_lift": wiring.gait_lift,
        "height_scan": wiring.height_scan,
        "safety": _SAFETY,
        "simulation": {
            "start": start.tolist(),
            "falls": {side: falls[0] for side, falls in wiring.falls.items()},
            "imu_lags_one_step": wiring.imu_lags_one_step,
            "sensor_delay": wiring.latency.sensors,
            "tracker_delay": wiring.tracker_delay,
        },
    }
