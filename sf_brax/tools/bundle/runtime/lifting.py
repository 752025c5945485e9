"""An arm carries an object, which a tracker sees, to a goal. It never goes limp.

    passive -> ramp -> wait <-> policy
                         `--------`-> hold

`wait` keeps the last targets. It follows whenever the tracker or the goal cannot be trusted.
"""

from pathlib import Path
from typing import Any

import numpy as np

from sf_brax.robots.chain import Chain

from .inputs import Wish
from .interface import About, Array, Motors, Refused, Sensors, axes_of
from .machine import Machine, Plan, State
from .skill import Skill

_RAMP_SPEED = 0.5  # rad/s, of the joint that has furthest to go to the ready pose
_GOAL_MARGIN = 0.005  # metres by which a goal may pass its trained range


def _is_numbers(values: Any, size: int) -> bool:
    return np.shape(values) == (size,) and bool(np.isfinite(np.array(values, float)).all())


def _flaw_in_goal(about: About, goal: Array) -> str:
    if not _is_numbers(goal, 3):
        return "the goal is not three numbers"
    for value, (name, (low, high)) in zip(goal, about["commands"].items(), strict=True):
        if not low - _GOAL_MARGIN <= value <= high + _GOAL_MARGIN:
            return f"the goal's {name} was trained from {low:g} to {high:g}, not {value:g}"
    return ""


class Lift(Skill):
    """A command is the goal. An action moves the hand's aim, and opens the gripper."""

    def __init__(self, about: About, folder: Path) -> None:
        super().__init__(about, folder)
        own, names = about["skill"], [joint["name"] for joint in about["joints"]]
        parts: dict[str, Array] = {name: np.array(x) for name, x in own["chain"].items()}
        self.chain = Chain(**parts)
        self.aims = {name: np.array(x) for name, x in own["aim"].items()}
        self.arm = [names.index(name) for name in own["arm"]]
        self.fingers = [names.index(name) for name in own["fingers"]]
        self.closed, self.open = np.array(list(own["fingers"].values())).T
        self.action_size, self.still = len(self.aims["ready"]) + 1, np.full(3, np.nan)
        self.sources = {
            "hand_pose": lambda _: np.append(self.point, self.axes[:, 0]),
            "hand_lead": lambda _: self.aim[:3] - self.point,
            "object_pose": self._object_pose,
            "goal": lambda _: self.goal - self.tracked.position,
        }

    def reset(self) -> None:
        self.aim, self.angles = self.aims["ready"], self.pose[self.arm]

    def follow(self, sensors: Sensors, command: Array) -> None:
        assert sensors.tracked is not None
        self.goal, self.tracked = np.array(command), sensors.tracked
        self.point, self.axes = self.chain.hand(np.asarray(sensors.joint_positions)[self.arm])

    def targets(self, action: Array) -> Array:
        (*velocity, opening), seconds = np.clip(action, -1, 1), self.about["control_seconds"]
        moved = self.aim + seconds * self.aims["speeds"] * velocity
        self.aim = np.clip(moved, self.aims["low"], self.aims["high"])
        self.angles = self.chain.towards(self.angles, self.aim, seconds)
        targets = self.pose.copy()
        targets[self.arm] = self.angles
        targets[self.fingers] = self.closed + (opening + 1) / 2 * (self.open - self.closed)
        return targets

    def _object_pose(self, sensors: Sensors) -> Array:
        """The fourth power is the same for all of a cube's faces and quarter turns."""
        across, side, _ = self.axes.T @ axes_of(self.tracked.orientation)
        yaw = np.sum((across + 1j * side) ** 4) / 2
        return np.append(self.tracked.position - self.point, [yaw.real, yaw.imag])


class Lifting(Machine):
    """An operator must step on after each wait, since a person may be what hid the object."""

    HELP = """\
            step on   end, and hold still   hold still at once
  keys      Enter     Backspace             Space
  gamepad   Start     X                     B or Select"""
    FLAGS = ("goal",)
    LAST, ENDED = "hold", "holding still"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        assert isinstance(self.controller.skill, Lift)
        self.skill, self.own = self.controller.skill, self.controller.about["skill"]
        self.flaw: str | None = None  # why it waits, or "" if only for the operator
        self.steps_left = np.round(
            self.plan.seconds / self.period
        )  # of `policy` and `wait` together
        self.heights: list[float] = []  # of the object

    @classmethod
    def usual_command(cls, about: About) -> list[float]:
        return [(low + high) / 2 for low, high in about["commands"].values()]

    @classmethod
    def check(cls, about: About, command: Array, plan: Plan) -> None:
        if flaw := _flaw_in_goal(about, command):
            raise Refused(flaw)

    def summary(self) -> list[str]:
        if not self.misses:
            return self.told
        rise, miss = self.heights[-1] - self.heights[0], np.linalg.norm(self.misses[-1])
        return [
            *self.told,
            f"The object rose by {rise:.3f} m, and ended {miss:.3f} m from the goal",
        ]

    def ramp(self) -> State | None:
        furthest = abs(self.controller.pose - self.targets)[self.skill.arm].max()
        seconds = max(furthest / _RAMP_SPEED, self.safety["ramp_seconds"])
        for targets in self._path_to(self.controller.pose, seconds):
            if self._is_ending():
                return None
            self._read()
            self._write(self.controller.hold(targets))
        return self.wait

    def wait(self) -> State | None:
        while self.steps_left > 0 and not self._is_ending():
            flaw = self._flaw_in(self._read(), self._goal())
            if not flaw and (self.wish is Wish.STEP_ON or not self.operator.is_there):
                return self.policy
            self._keep_still(flaw)
        self._halt_if("" if self._is_ending() else self.flaw or "")
        return None

    def policy(self) -> State | None:
        self._release()
        self.flaw = None
        while self.steps_left > 0 and not self._is_ending():
            sensors, goal = self._read(), self._goal()
            if flaw := self._flaw_in(sensors, goal):
                self._keep_still(flaw)
                return self.wait
            self._write(self._act(sensors, goal), goal)
            self.misses.append(self.skill.tracked.position - self.skill.goal)
            self.heights.append(self.skill.tracked.position[2])
            self.steps_left -= 1
        return None

    def _first_state(self, sensors: Sensors) -> State:
        return self.ramp

    def _warning(self) -> str:
        return " Its gripper will open, and it will go straight to its ready pose."

    def _keep_still(self, flaw: str) -> None:
        """Send the last targets once more. The operator hears when a flaw comes or goes."""
        if self.flaw is None or bool(flaw) != bool(self.flaw):
            self._tell(f"wait: {flaw or 'step on to start the policy'}.")
        self.state, self.flaw = "wait", flaw
        self._write(self.controller.hold(self.targets))
        self.steps_left -= self.is_released or not self.operator.is_there

    def _goal(self) -> Array:
        return self.robot.goal() if hasattr(self.robot, "goal") else self.operator.command

    def _flaw_in(self, sensors: Sensors, goal: Array) -> str:
        """Say why the policy must not act on these, if it must not."""
        if (tracked := sensors.tracked) is None:
            return "the tracker does not see the object"
        if not (_is_numbers(tracked.position, 3) and _is_numbers(tracked.orientation, 4)):
            return "the tracker's pose is not three numbers and four"
        if abs(np.linalg.norm(tracked.orientation) - 1) > 0.1:
            return "the tracker's orientation is not a unit quaternion"
        if not _is_numbers([tracked.time], 1):
            return "the tracker's pose has no time"
        if not abs(age := self.read_at - tracked.time) <= self.own["stale_tracker_seconds"]:
            return f"the tracker's pose is {age:.2f} s old, by the clock of now()"
        low, high = np.array(self.own["object_range"])
        if (tracked.position < low).any() or (tracked.position > high).any():
            return f"the object is at {np.round(tracked.position, 3).tolist()}, out of reach"
        return _flaw_in_goal(self.controller.about, goal)

    def _safe_motors(self) -> Motors | None:
        """The arm stays where it was last read, and the fingers keep their grip.

        Without any such reading nothing is sent, so its own controller or its brakes keep it.
        """
        if self.trusted is None:
            return None
        targets = self.trusted.copy()
        if self.sent:
            targets[self.skill.fingers] = self.sent.targets[self.skill.fingers]
        return self.controller.hold(targets)
