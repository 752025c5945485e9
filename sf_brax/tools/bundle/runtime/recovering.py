"""A robot that has a get-up policy damps when it falls, and gets up on the operator's word.

    fallen -> get_up -> hand_over -> policy

A fall leads from any state in which it stands to `fallen`, and so does a get-up that fails. The
other states are a walker's. In a bundle without one, the get-up policy stands in `policy`.
"""

from pathlib import Path
from typing import Any

import numpy as np

from .interface import About, Array, Motors, Refused, Sensors, wheels
from .machine import Plan, State
from .skill import Skill
from .walking import Walking

NOBODY = "the robot is on the ground, and nobody is there to tell it to get up"
_ON_ITS_FEET = "ramp", "stand", "hand_over", "policy"
_STILL_SPIN, _STILL_SECONDS = 0.5, 0.5  # A fall is over when the base has turned no faster (rad/s).
# A robot may lie on its flank at less than the tilt of a fault. So this lean is a fall if it lasts.
_LEAN_RADIANS, _LEAN_SECONDS = 0.7, 0.3
_STANDING_SPIN = 1.5  # A robot that steps on the spot sways by less.


class Recovery(Skill):
    """The actions pass through a low-pass filter, which starts at the fallen robot's angles."""

    def __init__(self, about: About, folder: Path) -> None:
        super().__init__(about, folder)
        self.share = np.float32(about["skill"]["action_filter"])
        self.sources = {"last_action": lambda _: self.filtered}

    def reset(self) -> None:
        self.filtered: Array = None

    def follow(self, sensors: Sensors, command: Array) -> None:
        if self.filtered is None:
            offsets = (sensors.joint_positions - self.pose) * ~wheels(self.about)
            self.filtered = np.float32(offsets[self.driven] / self.scale)

    def targets(self, action: Array) -> Array:
        self.filtered = self.filtered + self.share * (action - self.filtered)
        return super().targets(self.filtered)


def _leans(sensors: Sensors) -> bool:
    return bool(-sensors.gravity[2] < np.cos(_LEAN_RADIANS))


class _Fell(Exception):
    """The robot has tilted too far, in a state in which it should stand."""


class Recovering(Walking):
    """Only the tilt guard differs: a tilt damps the motors as ever, but does not end the run."""

    FLAGS: tuple[str, ...] = *Walking.FLAGS, "get_up", "fallen"
    EXAMPLE = " --fallen back --command 0.3 0 0"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.recovery = self.plan.recovery or self.controller
        self.controller.shapes |= self.recovery.shapes
        self.has_word = self.plan.get_up  # Without an operator, this allows one attempt.
        self.leaning_steps = 0
        self.rises: list[float] = []  # the seconds that each get-up took

    @classmethod
    def check(cls, about: About, command: Array, plan: Plan) -> None:
        if plan.excite and plan.get_up:
            raise Refused("--excite needs a robot that hangs. Leave out --get_up and --fallen")
        super().check(about, command, plan)

    def fallen(self) -> State | None:
        """A word that comes while the robot still tumbles is not kept for later."""
        if not (self.operator.is_there or self.has_word):
            self._halt_if(NOBODY)
        self.has_word, damping, still_steps = False, self.controller.damp(), 0
        while still_steps < self._count(_STILL_SECONDS) and not self._is_ending():
            is_still = np.linalg.norm(self._read().angular_velocity) < _STILL_SPIN
            still_steps = (still_steps + 1) * bool(is_still)
            self._write(damping)
        return self.get_up if self._may_step_on(damping, "get up. Stand clear.") else None

    def get_up(self) -> State | None:
        """If its time is up, or the run is to end, the robot stops where it is, and sinks."""
        self._release()
        self.recovery.reset()
        motors, standing_steps = self.controller.damp(), 0
        for step in self._steps(self.recovery.about["skill"]["get_up_seconds"]):
            if self._is_ending():
                self._fade(motors)
                return None
            sensors = self._read()
            self._write(motors := self._rising(sensors))
            standing_steps = (standing_steps + 1) * self._stands(sensors)
            if standing_steps == self._count(self.recovery.about["skill"]["standing_seconds"]):
                self.rises.append((step + 2 - standing_steps) * self.period)
                self._tell(f"Got up in {self.rises[-1]:.1f} s")
                return self.policy if self.recovery is self.controller else self.hand_over
        self._tell(f"Did not get up in {(step + 1) * self.period:.0f} s")
        self._fade(motors)
        return self.fallen

    def hand_over(self) -> State:
        """Targets and gains pass from one policy to the other, so that no torque jumps."""
        self.controller.reset()
        for share in self._falling(self.recovery.about["skill"]["hand_over_seconds"]):
            sensors = self._read()
            old, new = np.array(self._rising(sensors)), np.array(self._balancing(sensors))
            self._write(Motors(*(new + share * (old - new))))
        return self.policy

    def _first_state(self, sensors: Sensors) -> State:
        is_down = self.plan.get_up or (_leans(sensors) and not self.plan.excite)
        return self.fallen if is_down else self.ramp

    def _may_tilt(self) -> bool:
        return not self.plan.excite and self.state != "lie_down"

    def _go_through(self, state: State) -> Any:
        try:
            return state()
        except _Fell:
            self.operator.stop()  # It must not walk off as soon as it stands again.
            self._tell("Fell")
            return self.fallen

    def _read(self, is_first: bool = False) -> Sensors:
        sensors = super()._read(is_first)
        should_stand = self.state in _ON_ITS_FEET and not self.plan.excite
        self.leaning_steps = (self.leaning_steps + 1) * (should_stand and _leans(sensors))
        is_lasting = self.leaning_steps > self._count(_LEAN_SECONDS)
        if is_lasting or (should_stand and self.controller.has_tilted(sensors)):
            raise _Fell
        return sensors

    def _rising(self, sensors: Sensors) -> Motors:
        motors = self.recovery.act(self.recovery.observe(sensors, self.recovery.skill.still))
        self._halt_if(self.recovery.fault)
        return motors

    def _stands(self, sensors: Sensors) -> bool:
        """No sensor gives the height, but a level base over legs in their pose has it."""
        recovery, most = self.recovery, self.recovery.about["skill"]["standing"]
        misses = (sensors.joint_positions - recovery.pose)[~recovery.wheels]
        return bool(
            -sensors.gravity[2] > np.cos(most["tilt"])
            and np.sqrt(np.mean(misses**2)) < most["joint_error"]
            and np.linalg.norm(sensors.angular_velocity) < _STANDING_SPIN
        )


class OnlyRecovering(Recovering):
    """This machine has a get-up policy and no walker."""

    HELP = """\
            step on   lie down    damp at once
  keys      Enter     Backspace   Space
  gamepad   Start     X           B or Select"""
    FLAGS = "get_up", "fallen"
    EXAMPLE = " --fallen back"

    def _stop_and_sink(self) -> None:
        """The policy is left out of this, since it would get up again."""
        assert self.controller.rest is not None
        for targets in self._path_to(self.controller.rest, self.safety["lie_down_seconds"]):
            self._read()
            self._write(self.controller.hold(targets))
        self._fade(self.controller.hold(self.targets))
