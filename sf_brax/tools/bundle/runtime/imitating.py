"""The policy follows a tape of rows, on which each clip leads from standing back to standing.

    passive -> ramp -> stand -> policy <-> clip
                                  `-> lie_down -> damp

The policy keeps the balance throughout: in `policy` it follows a row in which the robot stands.
"""

from pathlib import Path
from typing import Any

import numpy as np

from .inputs import Wish
from .interface import About, Array, Refused, Sensors, axes_of, wheels
from .legged import Legged
from .machine import Plan, State
from .skill import Skill

_SETTLE_SECONDS = 1.0  # of standing before each clip, if there is no operator to wait for
_LEAVING_SECONDS = 1.5  # A clip that is cut short fades into standing in this time.
# It does so only where it leans by less than this, and is this near to the standing height.
_UPRIGHT_RADIANS, _UPRIGHT_SHARE = 0.5, 0.2
_SLACK_RADIANS = 0.15  # While the robot stands, the reference's heading stays this near to its own.
_DISAGREEMENT = 0.2  # between the directions of gravity that the IMU's two readings give


def _about_z(angle: float) -> Array:
    return axes_of([np.cos(angle / 2), 0, 0, np.sin(angle / 2)])


class Imitation(Skill):
    """A command is the row that the robot should be in, the next, and how far they have faded."""

    def __init__(self, about: About, folder: Path) -> None:
        super().__init__(about, folder)
        with np.load(folder / about["skill"]["tape"]) as file:
            self.tape = dict(file)
        self.posed = self.driven[~wheels(about)[self.driven]]
        self.sources = {
            "reference": lambda _: self._at("reference", self.row),
            "joint_errors": self._joint_errors,
            "orientation_error": self._orientation_error,
            "mean_action": lambda _: self.mean_action,
        }

    def reset(self) -> None:
        self.row = self.next_row = 0  # The tape begins with a row that stands.
        self.faded, self.mean_action = 0.0, np.zeros(self.action_size)
        self.align()

    def align(self) -> None:
        """In the next step the reference turns to head where the IMU does."""
        self.heading: float | None = None

    def flaw_in(self, sensors: Sensors) -> str:
        if np.linalg.norm(axes_of(sensors.orientation)[2] + sensors.gravity) > _DISAGREEMENT:
            return "the orientation does not fit gravity. It must be a quaternion with w first"
        return ""

    def follow(self, sensors: Sensors, command: Array) -> None:
        """A standing robot gives way to an IMU that drifts, and to a person who turns it."""
        before, own = self.row, 2 * np.arctan2(sensors.orientation[3], sensors.orientation[0])
        self.row, self.next_row, self.faded = int(command[0]), int(command[1]), command[2]
        if self.heading is None:
            self.heading = own
        elif self.row == self.next_row:
            miss = (self.heading - own + np.pi) % (2 * np.pi) - np.pi
            self.heading = own + np.clip(miss, -_SLACK_RADIANS, _SLACK_RADIANS)
        elif self.row != before:
            self.heading += float(self._at("turn", self.row))

    def targets(self, action: Array) -> Array:
        share, targets = self.about["skill"]["mean_action_share"], self.pose.copy()
        self.mean_action = self.mean_action + share * (action - self.mean_action)
        targets[self.driven] = self._at("targets", self.next_row) + self.scale * action
        return targets

    def down(self) -> Array:
        return -axes_of(self._at("tilt", self.next_row))[2]

    def height(self) -> float:
        """Return how high the base should be."""
        return float(self._at("height", self.next_row))

    def is_upright(self) -> Array:
        """Return, for each row, whether the robot is about as level and high as when it stands."""
        tilts, heights = self.tape["tilt"], self.tape["height"]
        is_level = 2 * np.arccos(abs(tilts[:, 0]).clip(0, 1)) < _UPRIGHT_RADIANS
        return is_level & (abs(heights / heights[0] - 1) < _UPRIGHT_SHARE)

    def _at(self, name: str, row: int) -> Array:
        values = self.tape[name]
        return (1 - self.faded) * values[row].astype(float) + self.faded * values[0]

    def _joint_errors(self, sensors: Sensors) -> Array:
        return np.asarray(sensors.joint_positions)[self.posed] - self._at("angles", self.row)

    def _orientation_error(self, sensors: Sensors) -> Array:
        assert self.heading is not None
        asked = _about_z(self.heading) @ axes_of(self._at("tilt", self.row))
        return (asked.T[:2] @ axes_of(sensors.orientation)).ravel()


class Imitating(Legged):
    """Without an operator it plays each clip once."""

    HELP = """\
            step on, or end a loop   lie down    damp at once   another clip   stop the clip
  keys      Enter                    Backspace   Space          a d            x
  gamepad   Start                    X           B or Select"""
    FLAGS = ("clips",)
    SECONDS = "for which a loop repeats"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        assert isinstance(self.controller.skill, Imitation)
        self.skill, self.is_upright = self.controller.skill, self.controller.skill.is_upright()
        clips = {clip["name"]: clip for clip in self.controller.about["skill"]["clips"]}
        self.clips: list[About] = [clips[name] for name in self.plan.clips or clips]
        self.turn = 0  # how far it has come through them

    @classmethod
    def check(cls, about: About, command: Array, plan: Plan) -> None:
        names = [clip["name"] for clip in about["skill"]["clips"]]
        if unknown := [name for name in plan.clips if name not in names]:
            raise Refused(f"there is no clip {unknown[0]!r}, only {', '.join(names)}")

    def policy(self) -> State:
        self._release()
        steps = self._steps(np.inf if self.operator.is_there else _SETTLE_SECONDS)
        self._offer()
        for _ in steps:
            if self._is_ending():
                return self.lie_down
            self._write(self._balancing(self._read()))
            if change := self.operator.pressed.count("d") - self.operator.pressed.count("a"):
                self.turn += change
                self._offer()
            elif self.wish is Wish.STEP_ON:
                break
        is_done = not self.operator.is_there and self.turn == len(self.clips)
        return self.lie_down if is_done or self._is_ending() else self.clip

    def clip(self) -> State:
        """A loop that is ended finishes its round, since only there does its lead-out begin."""
        clip, step, errors = self._chosen(), 0, []
        row, repeats, is_stopped = clip["start"], clip["loops"], False
        self.skill.align()
        while row != clip["end"]:
            is_stopped |= self._is_ending() or "x" in self.operator.pressed
            repeats &= not is_stopped and step * self.period < self.plan.seconds
            if is_stopped and self._leave(row, clip["end"]):
                break
            following = clip["first"] + 1 if repeats and row == clip["last"] else row + 1
            errors.append(self._follow([row, following, 0.0]))
            repeats &= self.wish is not Wish.STEP_ON
            row, step = following, step + 1
        self.misses += errors
        if errors:
            self._tell(
                f"Played {clip['name']} for {step * self.period:.1f} s: "
                f"joint_error {np.mean(errors):.3f} rad"
            )
        self.turn += 1
        return self.policy

    def _chosen(self) -> About:
        return self.clips[self.turn % len(self.clips)]

    def _offer(self) -> None:
        if not self._is_ending():
            self.operator.tell(f"policy: step on to play {self._chosen()['name']}.")

    def _follow(self, command: Array) -> float:
        """Take one step, and return how far the joints were from the reference's."""
        sensors = self._read()
        self._write(self._act(sensors, command), command)
        return float(abs(self.skill.sources["joint_errors"](sensors)).mean())

    def _leave(self, row: int, end: int) -> bool:
        """Fade from this row into standing, unless the robot is to jump, bend or lie meanwhile."""
        steps = self._count(_LEAVING_SECONDS)
        if row + steps >= end or not self.is_upright[row : row + steps].all():
            return False
        for step, share in enumerate(np.linspace(0, 1, steps)):
            self._follow([row + step, row + step + 1, share**2 * (3 - 2 * share)])
        return True
