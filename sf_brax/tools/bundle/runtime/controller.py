"""The controller checks the readings, runs the policy, and keeps its targets within the limits."""

import collections
import os
from pathlib import Path

import numpy as np

from .interface import About, Array, Motors, Sensors, column, readings, upgraded, wheels
from .kinds import skill_of

# ONNX Runtime reports to its maker unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

onnxruntime.disable_telemetry_events()

START_MARGIN, LIMIT_MARGIN = 0.2, 0.5  # A joint may read this far past its limits, first and later.
# The ground may drive a joint past its motor's speed limit, as when a sole slaps down. These are
# the most times that limit for any reading, and for longer than an impact lasts.
IMPACT_MARGIN, SPEED_MARGIN, IMPACT_SECONDS = 3.0, 1.5, 0.1


def _session(path: Path) -> onnxruntime.InferenceSession:
    """One thread is enough for one robot, and a pool's idle threads would spin."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(path), options)


class Controller:
    """The controller maps sensors to motors. After a fault it only ever damps."""

    def __init__(self, about: About, folder: Path) -> None:
        self.about = about = upgraded(about)
        joints = about["joints"]
        self.skill = skill_of(about, folder)
        self.pose, self.scale, self.driven = self.skill.pose, self.skill.scale, self.skill.driven
        self.rest = None if joints[0]["rest"] is None else column(about, "rest")
        self.kp, self.kd = column(about, "kp"), column(about, "kd")
        self.low, self.high = np.array([x["limits"] or [-np.inf, np.inf] for x in joints]).T
        self.torque_limit = column(about, "torque_limit")
        self.speed_limit = column(about, "speed_limit")
        self.wheels, self.policy = wheels(about), _session(folder / about["policy"])
        self.fault = ""
        self.fast_steps = np.zeros(len(joints))  # how many readings in a row were over the margin
        self.shapes: dict[str, tuple[int, ...]] = {
            "time": (),
            "joint_positions": (len(joints),),
            "joint_velocities": (len(joints),),
        }
        self.shapes |= {name: (len(axes),) for name, axes in readings(about).items()}
        for entry in about["observations"]:
            if entry["source"] in ("linear_velocity", "height_scan"):
                self.shapes[entry["source"]] = (entry["size"],)
        self.reset()

    def reset(self) -> None:
        """The policy forgets its past, as at the start of an episode."""
        self.state = {x.name: np.zeros((1, x.shape[1]), "f4") for x in self.policy.get_inputs()[1:]}
        self.action, self.steps = np.zeros(self.skill.action_size), 0
        self.was_moving = False  # whether the last step's command was other than zero
        self.past: dict[str, collections.deque[Array]] = {}
        self.skill.reset()

    def _clock(self, command: Array) -> Array:
        clock = self.about["clock"]
        cycles = self.steps * self.about["control_seconds"] * clock["frequency"]
        phases = cycles + np.array(clock["phases"])
        if clock["stops"] and not self.was_moving:
            return np.zeros(2 * len(phases))
        if clock["phase_when_still"] is not None and np.linalg.norm(command) <= 0.01:
            phases[:] = clock["phase_when_still"]
        return np.append(np.cos(2 * np.pi * phases), np.sin(2 * np.pi * phases))

    def _reading(self, source: str, sensors: Sensors, command: Array) -> Array:
        if own := self.skill.sources.get(source):
            return own(sensors)
        match source:
            case "clock":
                return self._clock(command)
            case "command":
                return np.array(command)
            case "last_action":
                return self.action
            case "joint_positions":
                return (sensors.joint_positions - self.pose)[self.driven[~self.wheels[self.driven]]]
            case "joint_velocities":
                return np.asarray(sensors.joint_velocities)[self.driven]
        return np.array(getattr(sensors, source))

    def observe(self, sensors: Sensors, command: Array) -> Array:
        """Observe, once for each step. An entry's history starts as its first reading, repeated."""
        self.skill.follow(sensors, command)
        parts = []
        for entry in self.about["observations"]:
            value = entry["scale"] * self._reading(entry["source"], sensors, command)
            length = entry["delay_steps"] + entry["history"]
            past = self.past.setdefault(entry["name"], collections.deque([value] * length, length))
            past.appendleft(value)
            parts += list(past)[entry["delay_steps"] :]
        self.steps += 1
        self.was_moving = any(command)
        return np.concatenate(parts).astype(np.float32)

    def _flaw_in(self, sensors: Sensors, now: float) -> str:
        """Say why the readings cannot be trusted, if they cannot."""
        for name, shape in self.shapes.items():
            if (value := getattr(sensors, name, None)) is None:
                return f"read() gives no {name}"
            if np.shape(value) != shape:
                return f"{name} has the shape {np.shape(value)}, not {shape}"
            if not np.isfinite(value).all():
                return f"{name} reads NaN or infinity"
        age, stale = now - sensors.time, self.about["safety"]["stale_seconds"]
        if age > stale:
            return f"the sensors are {age:.2f} s old"
        if not age >= -stale:
            return "the sensors' time is not by the clock of now()"
        for name in sorted(self.shapes.keys() & {"gravity", "orientation"}):
            if abs(np.linalg.norm(getattr(sensors, name)) - 1) > 0.1:
                return f"{name} is not a unit vector"
        return self.skill.flaw_in(sensors) or str(getattr(sensors, "fault", ""))

    def _danger_in(self, sensors: Sensors, is_first: bool, may_tilt: bool) -> str:
        """Say which limit the robot has passed, if any."""
        joints, angles = self.about["joints"], np.asarray(sensors.joint_positions)
        excess = np.maximum(self.low - angles, angles - self.high)
        if excess[k := excess.argmax()] > (START_MARGIN if is_first else LIMIT_MARGIN):
            return f"{joints[k]['name']} reads {angles[k]:.2f}, far outside its limits"
        if is_first and self.pose.any() and not angles.any():
            return "every joint reads exactly 0, as in an empty message"
        shares = np.abs(sensors.joint_velocities) / self.speed_limit
        self.fast_steps = (self.fast_steps + 1) * (shares > SPEED_MARGIN)
        is_lasting = self.fast_steps * self.about["control_seconds"] > IMPACT_SECONDS
        if (is_racing := is_lasting | (shares > IMPACT_MARGIN))[k := is_racing.argmax()]:
            return f"{joints[k]['name']} moves at {shares[k]:.1f} times its speed limit"
        if not may_tilt and self.has_tilted(sensors):
            return "the robot has tilted too far"
        return ""

    def has_tilted(self, sensors: Sensors) -> bool:
        """Return whether the base leans too far from how it should. A fixed one never does."""
        if "gravity" not in self.shapes:
            return False
        most = self.about["safety"]["tilt_radians"]
        return bool(np.dot(sensors.gravity, self.skill.down()) < np.cos(most))

    def is_safe(
        self, sensors: Sensors, now: float, is_first: bool = False, may_tilt: bool = False
    ) -> bool:
        """The first reading is held to more, because the motors will be sent to it."""
        self.fault = self.fault or self._flaw_in(sensors, now)
        self.fault = self.fault or self._danger_in(sensors, is_first, may_tilt)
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
        return self.hold(self.skill.targets(self.action))

    def limited(self, motors: Motors, sensors: Sensors) -> Motors:
        """Draw in each target that, at these readings, asks for more than its motor's torque.

        A target that ramps over the period is compared with where its joint will then be. The
        joints' limits have the last word.
        """
        ahead = self.about["control_seconds"] if self.about["skill"].get("ramps_targets") else 0
        angles = sensors.joint_positions + ahead * np.asarray(sensors.joint_velocities)
        gain: Array = np.where(self.wheels, motors.kd, motors.kp)
        torques = gain * motors.targets - motors.kp * angles
        torques -= motors.kd * sensors.joint_velocities
        excess = torques - np.clip(torques, -self.torque_limit, self.torque_limit)
        targets = motors.targets - np.divide(excess, gain, np.zeros_like(excess), where=gain > 0)
        return motors._replace(targets=np.clip(targets, self.low, self.high))
