"""In an attempt, run.py's own state machine plays a clip, gets up or lifts, on a flawed robot."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np

from sf_brax.tools.bundle.runtime.controller import Controller
from sf_brax.tools.bundle.runtime.inputs import Operator
from sf_brax.tools.bundle.runtime.interface import About, Array, Motors, Tracked
from sf_brax.tools.bundle.runtime.kinds import machine_of
from sf_brax.tools.bundle.runtime.machine import Plan
from sf_brax.tools.bundle.runtime.pairing import described
from sf_brax.tools.bundle.runtime.recovering import NOBODY
from sf_brax.tools.bundle.runtime.signals import Halt, Signals
from sf_brax.tools.bundle.stress import trials
from sf_brax.tools.bundle.stress.flawed import BLOWN_UP, Flawed, direction
from sf_brax.tools.bundle.stress.stage import stage_of
from sf_brax.tools.bundle.stress.trials import Trial

_CLIP_SECONDS = 30.0  # A longer clip is stopped here.
_STANDING_SECONDS, _LIFT_SECONDS = 2.0, 5.0
_SUNK = 0.35  # A base may be lower than it should be by this share of its standing height.
_GAP_STARTS = 0.2, 1.5  # A tracker freezes between these seconds of the policy.


class Setup(NamedTuple):
    """All attempts of a table share this."""

    folder: Path
    about: About
    recovery: About | None  # of a get-up policy beside a walker
    model: mujoco.MjModel
    falls: Mapping[str, Sequence[About]]

    @property
    def tried(self) -> About:
        return self.recovery or self.about

    def height_and_feet(self) -> tuple[float, int]:
        stage = stage_of(self.about, self.folder)
        return stage.height, len(stage.feet)


def setup_of(folder: Path, falls: Mapping[str, Sequence[About]]) -> Setup:
    about, recovery = described(folder)
    model = mujoco.MjModel.from_xml_path(str(folder / about["model"]))
    return Setup(folder, about, recovery, model, falls)


class Outcome(NamedTuple):
    failure: str  # its cause, if there was one
    figure: float
    torques: list[Array]
    speeds: list[Array]


class Attempt(Flawed):
    """It ends where the robot would lie down, or be left safe."""

    FIGURE = ""  # the name of what `_figure` gives
    machine: Any

    def __init__(self, setup: Setup, trial: Trial, seed: int, number: int) -> None:
        """Every trial has the same seeds, so rows differ only by what they do to the robot."""
        super().__init__(setup.about, setup.model, trial, np.random.default_rng([seed, number]))
        self.setup, self.number, self.signals = setup, number, Signals()
        self.standing_height = self.about["simulation"]["start"][2]
        self.failure, self.steps = "", 0  # Steps count from when the robot is let go.
        self.stopping_steps = 0

    @classmethod
    def trials(cls, setup: Setup) -> list[Trial]:
        raise NotImplementedError

    def play(self) -> Outcome:
        controller = Controller(self.about, self.setup.folder)
        kind = machine_of(self.about, has_recovery=bool(self.setup.recovery))
        command, plan = self._prepare()
        operator = Operator(self.about, command or kind.usual_command(self.about))
        self.machine = kind(self, controller, operator, self.signals, None, plan)
        self.machine.run()
        failure = self._verdict(self.failure or controller.fault)
        figure = np.nan if failure else self._figure()
        return Outcome(failure, figure, self.torques, self.joint_speeds)

    def write(self, motors: Motors) -> None:
        if self.machine.state == self.machine.LAST:
            return
        self.stopping_steps += self.machine.state == "lie_down"
        if self.stopping_steps * self.about["control_seconds"] > self._stop_seconds():
            raise Halt
        self.push_if_due(self.steps)
        super().write(motors)
        self.steps += self.machine.is_released
        self.failure = BLOWN_UP if self.has_blown_up() else self._watch()
        if self.failure:
            raise Halt

    def _seconds(self) -> float:
        return float(self.steps * self.about["control_seconds"])

    def _stop_seconds(self) -> float:
        """Return for how long the start of `lie_down` belongs to the attempt."""
        return 0.0

    def _prepare(self) -> tuple[list[float], Plan]:
        """Set the scene, and return the command, if there is one, and the plan."""
        raise NotImplementedError

    def _watch(self) -> str:
        """Say what has gone wrong in this step that the controller cannot know, if anything."""
        return ""

    def _verdict(self, fault: str) -> str:
        """Say why the attempt failed, if it did."""
        return fault

    def _figure(self) -> float:
        raise NotImplementedError


class _Imitating(Attempt):
    """The episodes take the clips in turn, each from standing to standing."""

    FIGURE = "joint_error"

    @classmethod
    def trials(cls, setup: Setup) -> list[Trial]:
        return trials.of_motion(*setup.height_and_feet())

    def _prepare(self) -> tuple[list[float], Plan]:
        clips, period = self.about["skill"]["clips"], self.about["control_seconds"]
        self.clip = clip = clips[self.number % len(clips)]
        most = clip["first"] + round(_CLIP_SECONDS / period)
        midway = self.rng.integers(clip["first"], min(clip["last"], most), endpoint=True)
        self.last_row = midway if self.trial.stops else most
        # A loop goes round twice, so that its seam is tried.
        seconds = min((clip["last"] - clip["start"] + 1) * period, _CLIP_SECONDS)
        self.data.qvel[6:] = self.rng.uniform(-1, 1, self.model.nv - 6)
        return [], Plan(seconds, clips=[clip["name"]])

    def _stop_seconds(self) -> float:
        """A robot whose clip was stopped must keep its balance until it begins to sink."""
        return float(self.about["safety"]["stop_seconds"])

    def _watch(self) -> str:
        skill = self.machine.skill
        if skill.row >= self.last_row:
            self.signals.first = 1
        is_sunk = self.data.qpos[2] < skill.height() - _SUNK * self.standing_height
        return "the trunk came down" * bool(is_sunk)

    def _verdict(self, fault: str) -> str:
        if not fault:
            return ""
        rows, name = self.machine.skill.row - self.clip["first"], self.clip["name"]
        if self.machine.skill.row == 0:
            return f"{fault} while standing"
        return f"{fault} at {rows * self.about['control_seconds']:.0f} s of {name}"

    def _figure(self) -> float:
        return float(np.mean(self.machine.misses))


class _Recovering(Attempt):
    """The robot must then stay up, under the walker if there is one. Sides take turns."""

    FIGURE = "seconds_to_stand"

    @classmethod
    def trials(cls, setup: Setup) -> list[Trial]:
        return trials.of_recovery(*setup.height_and_feet(), list(setup.falls))

    def _prepare(self) -> tuple[list[float], Plan]:
        sides, recovery = list(self.setup.falls), self.setup.recovery
        falls = self.setup.falls[self.trial.side or sides[self.number % len(sides)]]
        self.lay(falls[int(self.rng.integers(len(falls)))])
        second = Controller(recovery, self.setup.folder) if recovery else None
        command = [self.about["commands"]["forward"][1] / 2, 0, 0] if recovery else []
        return command, Plan(_STANDING_SECONDS, recovery=second, get_up=True)

    def _watch(self) -> str:
        is_sunk = self.data.qpos[2] < (1 - _SUNK) * self.standing_height
        return "the trunk came down" * bool(is_sunk and self.machine.state == "policy")

    def _verdict(self, fault: str) -> str:
        if fault != NOBODY:
            return fault
        return "it fell again" if self.machine.rises else "it did not get up"

    def _figure(self) -> float:
        return float(self.machine.rises[0])


class _Lifting(Attempt):
    """The object's place and yaw and the goal are drawn from the trained ranges."""

    FIGURE = "goal_distance"

    @classmethod
    def trials(cls, setup: Setup) -> list[Trial]:
        return trials.of_lift(setup.about["skill"]["gravity_compensation"])

    def _prepare(self) -> tuple[list[float], Plan]:
        own, rng = self.about["skill"], self.rng
        row = self.model.jnt_qposadr[self.model.body(own["object"]).jntadr[0]]
        half_yaw = rng.uniform(0, np.pi)
        self.data.qpos[row : row + 3] = rng.uniform(*own["object_places"])
        self.data.qpos[row + 3 : row + 7] = np.cos(half_yaw), 0, 0, np.sin(half_yaw)
        self.forget()
        self.wanted = rng.uniform(*np.transpose(list(self.about["commands"].values())))
        self.tracker_delay += self.trial.tracker_delay
        self.tracker_offset = self.trial.tracker_offset * direction(rng)
        self.gap_start = rng.uniform(*_GAP_STARTS)
        return self.wanted.tolist(), Plan(_LIFT_SECONDS + self.trial.tracker_gap)

    def _tracked(self) -> Tracked:
        true = super()._tracked()
        if not 0 <= self._seconds() - self.gap_start < self.trial.tracker_gap:
            self.shown = true._replace(position=true.position + self.tracker_offset)
        return self.shown

    def _verdict(self, fault: str) -> str:
        is_far = self._figure() > (most := self.about["skill"]["succeeds_within"])
        return fault or f"the object ended over {100 * most:g} cm from the goal" * is_far

    def _figure(self) -> float:
        place = self.data.body(self.about["skill"]["object"]).xpos
        return float(np.linalg.norm(place - self.wanted))


ATTEMPTS: dict[str, type[Attempt]] = {
    "motion": _Imitating,
    "recover": _Recovering,
    "lift": _Lifting,
}
