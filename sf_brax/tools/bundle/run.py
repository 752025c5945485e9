"""Runs the policy in this folder: python run.py --command 0.5 0 0 --seconds 10

It needs NumPy, onnxruntime and MuJoCo. All that it knows of the robot is in policy.json.
To drive a real robot, write a class with the four methods of `Simulation`, and make it in `main`.
"""

import argparse
import collections
import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np
import onnxruntime

VERSION = 1  # of policy.json
Array = Any


class Sensors(NamedTuple):
    """SI units. Joints are in policy.json's order. The IMU's frame has x ahead and z up."""

    time: float  # when the oldest of these was measured, by the clock of `now()`
    joint_positions: Array
    joint_velocities: Array
    angular_velocity: Array  # the gyroscope's
    gravity: Array  # a unit vector: [0, 0, -1] when level
    linear_velocity: Array = None  # these two only if policy.json observes them
    height_scan: Array = None


class Motors(NamedTuple):
    """Each motor's torque is to be kp * (target - angle) - kd * speed."""

    targets: Array
    kp: Array
    kd: Array


# ------------------------------------------------------------------------------------------------
# YOUR ROBOT GOES HERE, in place of this class.
class Simulation:
    def __init__(self, about: dict[str, Any], folder: Path) -> None:
        self.about, self.model = about, mujoco.MjModel.from_xml_path(str(folder / about["model"]))
        self.data, self.imu = mujoco.MjData(self.model), self.model.site(about["imu"]).id
        joints = [self.model.joint(joint["name"]) for joint in about["joints"]]
        self.angles, self.speeds = [x.qposadr[0] for x in joints], [x.dofadr[0] for x in joints]
        self.servos = [list(self.model.actuator_trnid[:, 0]).index(x.id) for x in joints]
        self.data.qpos = about["simulation"]["start"]
        self.is_held = True  # as by a gantry, until the policy takes over
        mujoco.mj_forward(self.model, self.data)

    def now(self) -> float:
        return float(self.data.time)

    def read(self) -> Sensors:
        data, motion = self.data, np.zeros(6)
        mujoco.mj_objectVelocity(self.model, data, mujoco.mjtObj.mjOBJ_SITE, self.imu, motion, 1)
        gravity, scan = -data.site_xmat[self.imu, 6:], self._scan()
        joints = data.qpos[self.angles], data.qvel[self.speeds]
        return Sensors(data.time, *joints, motion[:3], gravity, motion[3:], scan)

    def write(self, motors: Motors) -> None:
        """Send these, and return one control period after the last call returned."""
        model, data, settings = self.model, self.data, self.about["simulation"]
        data.ctrl[self.servos] = motors.targets
        model.actuator_gainprm[self.servos, 0] = motors.kp
        model.actuator_biasprm[self.servos, 1] = -motors.kp
        if settings["kd_is_joint_damping"]:
            model.dof_damping[self.speeds] = motors.kd
        else:
            model.actuator_biasprm[self.servos, 2] = -motors.kd
        for _ in range(round(self.about["control_seconds"] / model.opt.timestep)):
            mujoco.mj_step(model, data)
            if self.is_held:
                data.qpos[:7], data.qvel[:6] = settings["start"][:7], 0
        if not settings["imu_lags_one_step"]:
            mujoco.mj_forward(model, data)

    def release(self) -> None:
        """The robot is in its default pose, and the policy is about to start."""
        self.is_held = False

    def _scan(self) -> Array:
        """The ground is every geom of group 0."""
        if not (scan := self.about["height_scan"]):
            return None
        x, y = self.data.site_xmat[self.imu, [0, 3]] / np.hypot(
            *self.data.site_xmat[self.imu, [0, 3]]
        )
        starts = self.data.site_xpos[self.imu] + scan["points"] @ np.array([[x, y, 0], [-y, x, 0]])
        down, ground, up = np.array([0, 0, -1.0]), np.eye(6, dtype=np.uint8)[0], np.array([0, 0, 5])
        rays = [
            mujoco.mj_ray(self.model, self.data, p + up, down, ground, 1, -1, None) for p in starts
        ]
        return scan["base_height"] + up[2] - np.array(rays)

    def velocity(self) -> Array:
        """The truth, as a command has it. Only a simulation knows."""
        mujoco.mju_quat2Mat(turn := np.zeros(9), self.data.qpos[3:7])
        return np.append((self.data.qvel[:3] @ turn.reshape(3, 3))[:2], self.data.qvel[5])


# ------------------------------------------------------------------------------------------------
class Controller:
    """From sensors to motors. After a fault it only ever damps."""

    def __init__(self, about: dict[str, Any], folder: Path) -> None:
        self.about, joints = about, about["joints"]
        self.pose, self.kp, self.kd, self.scale = (
            np.array([x[key] for x in joints]) for key in ("default", "kp", "kd", "action_scale")
        )
        self.low, self.high = np.array([x["limits"] or [-np.inf, np.inf] for x in joints]).T
        self.driven = np.array([x["is_driven"] for x in joints])
        self.policy = onnxruntime.InferenceSession(str(folder / about["policy"]))
        self.state = {x.name: np.zeros((1, x.shape[1]), "f4") for x in self.policy.get_inputs()[1:]}
        self.action, self.steps, self.fault = np.zeros(self.driven.sum()), 0, ""
        self.past: dict[str, collections.deque[Array]] = {}

    def _reading(self, source: str, sensors: Sensors, command: Array) -> Array:
        if source == "clock":
            clock = self.about["clock"]
            cycles = self.steps * self.about["control_seconds"] * clock["frequency"]
            phases = cycles + np.array(clock["phases"])
            if clock["phase_when_still"] is not None and np.linalg.norm(command) <= 0.01:
                phases[:] = clock["phase_when_still"]
            return np.append(np.cos(2 * np.pi * phases), np.sin(2 * np.pi * phases))
        known = sensors._asdict() | {"command": command, "last_action": self.action}
        known["joint_positions"] = (sensors.joint_positions - self.pose)[self.driven]
        known["joint_velocities"] = sensors.joint_velocities[self.driven]
        if known[source] is None:
            raise ValueError(f"The policy observes {source}, and read() does not give it.")
        return np.array(known[source])

    def observe(self, sensors: Sensors, command: Array) -> Array:
        """Once for each step. An entry's history starts as its first reading, over again."""
        parts = []
        for entry in self.about["observations"]:
            value = entry["scale"] * self._reading(entry["source"], sensors, command)
            length = entry["delay_steps"] + entry["history"]
            past = self.past.setdefault(entry["name"], collections.deque([value] * length, length))
            past.appendleft(value)
            parts += list(past)[entry["delay_steps"] :]
        self.steps += 1
        return np.concatenate(parts).astype(np.float32)

    def is_safe(self, sensors: Sensors, now: float) -> bool:
        safety = self.about["safety"]
        if not all(np.isfinite(x).all() for x in sensors if x is not None):
            self.fault = self.fault or "a sensor reads NaN"
        elif now - sensors.time > safety["stale_seconds"]:
            self.fault = self.fault or f"the sensors are {now - sensors.time:.2f} s old"
        elif -sensors.gravity[2] < np.cos(safety["tilt_radians"]):
            self.fault = self.fault or "the robot has tilted too far"
        return not self.fault

    def hold(self, targets: Array) -> Motors:
        return Motors(np.clip(targets, self.low, self.high), self.kp, self.kd)

    def damp(self) -> Motors:
        return Motors(self.pose, 0 * self.kp, self.kd)

    def act(self, obs: Array) -> Motors:
        action, *state = self.policy.run(None, {"obs": obs[None], **self.state})
        if not np.isfinite(action).all():
            self.fault = self.fault or "the policy gives NaN"
            return self.damp()
        self.action, self.state = action[0], dict(zip(self.state, state, strict=True))
        targets = self.pose.copy()
        targets[self.driven] += self.scale[self.driven] * self.action
        return self.hold(targets)


def drive(robot: Any, controller: Controller, command: Array, seconds: float) -> list[Array]:
    """Ramps to the default pose, and follows the command. However it ends, the motors damp.

    Returns how far the robot was from the command at each step, if it can tell.
    """
    period, misses = controller.about["control_seconds"], list[Array]()
    try:
        first = robot.read().joint_positions
        for share in np.linspace(0, 1, round(controller.about["safety"]["ramp_seconds"] / period)):
            if not controller.is_safe(robot.read(), robot.now()):
                return misses
            robot.write(controller.hold(first + share * (controller.pose - first)))
        robot.release()
        for _ in range(round(seconds / period)):
            if not controller.is_safe(sensors := robot.read(), robot.now()):
                return misses
            robot.write(controller.act(controller.observe(sensors, command)))
            misses += [robot.velocity() - command] if hasattr(robot, "velocity") else []
        return misses
    finally:
        robot.write(controller.damp())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--command", type=float, nargs=3, default=[0.0] * 3, metavar="V",
                        help="m/s forwards, m/s to the left, rad/s to the left")  # fmt: skip
    parser.add_argument("--seconds", type=float, default=10)
    args, folder = parser.parse_args(), Path(__file__).parent
    about = json.loads((folder / "policy.json").read_bytes())
    if about["version"] > VERSION:
        parser.error("policy.json is newer than this script")
    if not 0 < args.seconds < np.inf:
        parser.error("--seconds must be a positive number")
    for value, (name, (low, high)) in zip(args.command, about["commands"].items(), strict=True):
        if value and not low <= value <= high:
            parser.error(
                f"the policy was trained for {name} from {low:g} to {high:g}, not {value:g}"
            )

    robot = Simulation(about, folder)  # or YourRobot()
    controller = Controller(about, folder)
    misses = drive(robot, controller, np.array(args.command), args.seconds)

    if len(settled := np.array(misses[round(1 / about["control_seconds"]) :])):
        linear, yaw = np.hypot(settled[:, 0], settled[:, 1]).mean(), abs(settled[:, 2]).mean()
        print(f"After the first second: linear_error {linear:.3f} m/s, yaw_error {yaw:.3f} rad/s")
    if controller.fault:
        print(f"Stopped and damped, because {controller.fault}.", file=sys.stderr)
    return int(bool(controller.fault))


if __name__ == "__main__":
    sys.exit(main())
