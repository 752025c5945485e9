"""Runs the policy in this folder: python run.py --command 0.5 0 0 --seconds 10

It needs NumPy, onnxruntime and MuJoCo. All that it knows of the robot is in policy.json.
To drive a real robot, write a class with the four methods of `Simulation`, and make it in `main`.
"""

import argparse
import collections
import contextlib
import json
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np

# ONNX Runtime reports to its maker unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

onnxruntime.disable_telemetry_events()

VERSION = 2  # of policy.json
COMMAND_MARGIN = 0.02  # A command may pass its trained range by this share of the range's reach.
START_MARGIN, LIMIT_MARGIN = 0.2, 0.5  # A joint may read this far past its limits, first and later.
DAMP_SECONDS = 1.0
Array = Any


class Sensors(NamedTuple):
    """The readings, in SI units and policy.json's order. The IMU's frame has x ahead and z up."""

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


def upgraded(about: dict[str, Any]) -> dict[str, Any]:
    """A policy.json of version 1 gets the keys that it lacks. It has no rest pose."""
    if about["version"] > 1:
        return about
    is_passive = about["simulation"]["kd_is_joint_damping"]
    joints = [x | {"passive_kd": x["kd"] * is_passive, "rest": None} for x in about["joints"]]
    ending = {"stop_seconds": 1.5, "lie_down_seconds": 3.0, "fade_seconds": 1.5}
    return about | {"joints": joints, "safety": ending | about["safety"]}


# ------------------------------------------------------------------------------------------------
# YOUR ROBOT GOES HERE, in place of this class.
class Simulation:
    def __init__(self, about: dict[str, Any], folder: Path) -> None:
        self.about = about = upgraded(about)
        self.model = mujoco.MjModel.from_xml_path(str(folder / about["model"]))
        self.data, self.imu = mujoco.MjData(self.model), self.model.site(about["imu"]).id
        joints = [self.model.joint(joint["name"]) for joint in about["joints"]]
        self.angles, self.speeds = [x.qposadr[0] for x in joints], [x.dofadr[0] for x in joints]
        self.servos = [list(self.model.actuator_trnid[:, 0]).index(x.id) for x in joints]
        self.passive_kd = np.array([joint["passive_kd"] for joint in about["joints"]])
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
        model.actuator_biasprm[self.servos, 2] = self.passive_kd - motors.kd
        for _ in range(round(self.about["control_seconds"] / model.opt.timestep)):
            self._step()
            if self.is_held:
                data.qpos[:7], data.qvel[:6] = settings["start"][:7], 0
        if not settings["imu_lags_one_step"]:
            mujoco.mj_forward(model, data)

    def release(self) -> None:
        """The robot is in its default pose, and the policy is about to start."""
        self.is_held = False

    def _step(self) -> None:
        mujoco.mj_step(self.model, self.data)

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
        """Return the true velocity, in a command's form. Only a simulation knows it."""
        mujoco.mju_quat2Mat(turn := np.zeros(9), self.data.qpos[3:7])
        return np.append((self.data.qvel[:3] @ turn.reshape(3, 3))[:2], self.data.qvel[5])


# ------------------------------------------------------------------------------------------------
class Controller:
    """The controller maps sensors to motors. After a fault it only ever damps."""

    def __init__(self, about: dict[str, Any], folder: Path) -> None:
        self.about = upgraded(about)
        joints = self.about["joints"]
        rest = [x["rest"] for x in joints]
        self.rest = None if None in rest else np.array(rest)
        self.pose, self.kp, self.kd, self.scale = (
            np.array([x[key] for x in joints]) for key in ("default", "kp", "kd", "action_scale")
        )
        self.low, self.high = np.array([x["limits"] or [-np.inf, np.inf] for x in joints]).T
        self.driven = np.array([x["is_driven"] for x in joints])
        self.policy = onnxruntime.InferenceSession(str(folder / about["policy"]))
        self.fault = ""
        self.shapes: dict[str, tuple[int, ...]] = {
            "time": (),
            "joint_positions": (len(joints),),
            "joint_velocities": (len(joints),),
            "angular_velocity": (3,),
            "gravity": (3,),
        }
        for entry in about["observations"]:
            if entry["source"] in ("linear_velocity", "height_scan"):
                self.shapes[entry["source"]] = (entry["size"],)
        self.reset()

    def reset(self) -> None:
        """The policy forgets its past, as at the start of an episode."""
        self.state = {x.name: np.zeros((1, x.shape[1]), "f4") for x in self.policy.get_inputs()[1:]}
        self.action, self.steps = np.zeros(self.driven.sum()), 0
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
        known["joint_velocities"] = np.asarray(sensors.joint_velocities)[self.driven]
        return np.array(known[source])

    def observe(self, sensors: Sensors, command: Array) -> Array:
        """Observe, once for each step. An entry's history starts as its first reading, repeated."""
        parts = []
        for entry in self.about["observations"]:
            value = entry["scale"] * self._reading(entry["source"], sensors, command)
            length = entry["delay_steps"] + entry["history"]
            past = self.past.setdefault(entry["name"], collections.deque([value] * length, length))
            past.appendleft(value)
            parts += list(past)[entry["delay_steps"] :]
        self.steps += 1
        return np.concatenate(parts).astype(np.float32)

    def _fault_in(self, sensors: Sensors, now: float, is_first: bool) -> str:
        safety = self.about["safety"]
        for name, shape in self.shapes.items():
            if (value := getattr(sensors, name, None)) is None:
                return f"read() gives no {name}"
            if np.shape(value) != shape:
                return f"{name} has the shape {np.shape(value)}, not {shape}"
            if not np.isfinite(value).all():
                return f"{name} reads NaN or infinity"
        if (age := now - sensors.time) > safety["stale_seconds"]:
            return f"the sensors are {age:.2f} s old"
        if not age >= -safety["stale_seconds"]:
            return "the sensors' time is not by the clock of now()"
        angles = np.asarray(sensors.joint_positions)
        excess = np.maximum(self.low - angles, angles - self.high)
        if excess.max() > (START_MARGIN if is_first else LIMIT_MARGIN):
            name = self.about["joints"][excess.argmax()]["name"]
            return f"{name} reads {angles[excess.argmax()]:.2f}, far outside its limits"
        if is_first and self.pose.any() and not angles.any():
            return "every joint reads exactly 0, as in an empty message"
        if abs(np.linalg.norm(sensors.gravity) - 1) > 0.1:
            return "gravity is not a unit vector"
        if -sensors.gravity[2] < np.cos(safety["tilt_radians"]):
            return "the robot has tilted too far"
        return ""

    def is_safe(self, sensors: Sensors, now: float, is_first: bool = False) -> bool:
        """The first reading is held to more, because the motors will be sent to it."""
        self.fault = self.fault or self._fault_in(sensors, now, is_first)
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


class Halt(BaseException):
    """A fault or a second signal leaves the rest of the motion out."""


class Signals:
    """The first signal asks for the orderly end, and a second one for damping at once."""

    NAMES = "SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGTSTP"

    def __init__(self) -> None:
        self.first = 0
        self.is_urgent = self.may_halt = False

    def _handle(self, number: int, frame: object) -> None:
        if not self.first:
            self.first = number
        elif self.may_halt and signal.Signals(number).name != "SIGHUP":  # one hang-up sends two
            self.is_urgent, self.may_halt = True, False
            raise Halt  # This also ends a read() that hangs.

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Only the main thread can listen. Under nohup, a hang-up stays ignored."""
        previous = {}
        for name in self.NAMES if threading.current_thread() is threading.main_thread() else ():
            number = getattr(signal, name, None)
            if number and (name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN):
                previous[number] = signal.signal(number, self._handle)
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)


class Motion:
    """A motion takes the robot through a run's phases, and checks each reading before it writes."""

    def __init__(self, robot: Any, controller: Controller, signals: Signals) -> None:
        self.robot, self.controller, self.signals = robot, controller, signals
        self.targets = controller.pose  # the last that were sent
        self.misses: list[Array] = []

    def _steps(self, seconds: float) -> int:
        return max(1, round(seconds / float(self.controller.about["control_seconds"])))

    def _read(self, is_first: bool = False) -> Sensors:
        sensors: Sensors = self.robot.read()
        if not self.controller.is_safe(sensors, self.robot.now(), is_first):
            raise Halt
        if self.signals.is_urgent:  # The robot's own code has caught the signal's Halt.
            raise Halt
        return sensors

    def _write(self, motors: Motors) -> None:
        self.targets = motors.targets
        self.robot.write(motors)

    def _policy(self, command: Array) -> Motors:
        motors = self.controller.act(self.controller.observe(self._read(), command))
        if self.controller.fault:
            raise Halt
        return motors

    def _ramp(self, goal: Array, seconds: float, until_signal: bool = False) -> None:
        for targets in np.linspace(self.targets, goal, self._steps(seconds)):
            if until_signal and self.signals.first:
                return
            self._read()
            self._write(self.controller.hold(targets))

    def _fade(self, seconds: float) -> None:
        """The gain kp falls to zero, so that the robot sinks the rest of the way."""
        motors = self.controller.hold(self.targets)
        for share in np.linspace(1, 0, self._steps(seconds)):
            self._read()
            self._write(motors._replace(kp=share**2 * motors.kp))

    def _lie_down(self) -> None:
        """The policy keeps the balance while its targets give way to the rest pose."""
        rest, safety = self.controller.rest, self.controller.about["safety"]
        for share in np.linspace(1, 0, self._steps(safety["lie_down_seconds"])):
            motors = self._policy(np.zeros(3))
            if rest is None:  # Without that pose, the robot sinks as its gains fall.
                self._write(motors._replace(kp=share**2 * motors.kp))
            else:
                self._write(self.controller.hold(rest + share * (motors.targets - rest)))
        if rest is not None:
            self._fade(safety["fade_seconds"])

    def perform(self, command: Array, seconds: float) -> None:
        controller, safety = self.controller, self.controller.about["safety"]
        self.targets = found = np.array(self._read(is_first=True).joint_positions, float)
        if self.signals.first:
            return
        self._ramp(controller.pose, safety["ramp_seconds"], until_signal=True)
        if self.signals.first:  # The policy never started, so the robot goes back as it was found.
            self._ramp(found, safety["ramp_seconds"])
            self._fade(safety["fade_seconds"])
            return
        self.robot.release()
        for _ in range(self._steps(seconds)):
            if self.signals.first:
                break
            self._write(self._policy(command))
            if hasattr(self.robot, "velocity"):
                self.misses.append(self.robot.velocity() - command)
        for _ in range(self._steps(safety["stop_seconds"])):
            self._write(self._policy(np.zeros(3)))
        self._lie_down()

    def damp(self) -> None:
        """Damping is sent many times, because a message may be lost and a write may fail."""
        errors = []
        for _ in range(self._steps(DAMP_SECONDS)):
            try:
                self.robot.write(self.controller.damp())
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]


def drive(
    robot: Any,
    controller: Controller,
    command: Array,
    seconds: float,
    signals: Signals | None = None,
) -> list[Array]:
    """The robot ramps to its pose, follows the command, stops and lies down.

    However that ends, the motors damp. The result is how far the robot was from the command at
    each step, if it can tell.
    """
    signals = signals or Signals()
    motion = Motion(robot, controller, signals)
    with signals.listening(), contextlib.suppress(Halt):
        try:
            try:
                signals.may_halt = True
                motion.perform(command, seconds)
            finally:
                signals.may_halt = False
        finally:  # No signal can raise an exception in here.
            motion.damp()
    return motion.misses


def parse_flags(about: dict[str, Any], argv: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser._negative_number_matcher = re.compile(r"-\.?\d")  # or -1e-1 is taken for a flag
    parser.add_argument("--command", type=float, nargs=3, default=[0.0] * 3, metavar="V",
                        help="m/s forwards, m/s to the left, rad/s to the left")  # fmt: skip
    parser.add_argument("--seconds", type=float, default=10)
    args = parser.parse_args(argv)
    if about["version"] > VERSION:
        parser.error("policy.json is newer than this script")
    if not 0 < args.seconds < np.inf:
        parser.error("--seconds must be a positive number")
    for value, (name, (low, high)) in zip(args.command, about["commands"].items(), strict=True):
        margin = COMMAND_MARGIN * max(abs(low), abs(high))
        if value and not low - margin <= value <= high + margin:
            parser.error(
                f"the policy was trained for {name} from {low:g} to {high:g}, not {value:g}"
            )
    return args


def main() -> int:
    folder = Path(__file__).parent
    about = json.loads((folder / "policy.json").read_bytes())
    args, signals = parse_flags(about), Signals()

    controller = Controller(about, folder)
    robot = Simulation(about, folder)  # or YourRobot()
    misses = drive(robot, controller, np.array(args.command), args.seconds, signals)

    with contextlib.suppress(OSError):  # The terminal may have closed.
        if len(settled := np.array(misses[round(1 / about["control_seconds"]) :])):
            linear, yaw = np.hypot(settled[:, 0], settled[:, 1]).mean(), abs(settled[:, 2]).mean()
            errors = f"linear_error {linear:.3f} m/s, yaw_error {yaw:.3f} rad/s"
            print(f"After the first second: {errors}")
        if controller.fault:
            print(f"Stopped and damped, because {controller.fault}.", file=sys.stderr)
    if controller.fault:
        return 1
    return 128 + signals.first if signals.first else 0


if __name__ == "__main__":
    sys.exit(main())
