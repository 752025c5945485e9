"""The state machine takes a robot over, runs its policy, and leaves it safe.

Each state is a method that returns the next one. This file has what all kinds of bundle share:
the first state, the last, and the checks of every step. kinds.py names the files with the rest.
A fault leads from any state straight to the last.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .inputs import Operator, Wish
from .interface import About, Array, Motors, Sensors
from .log import Log
from .signals import Halt, Signals

if TYPE_CHECKING:
    from .controller import Controller

LAST_SECONDS = 1.0
State = Callable[[], Any]


class Plan(NamedTuple):
    """A plan is what a run is asked to do. Each kind of bundle reads its own fields."""

    seconds: float  # of the state `policy`
    excite: bool = False
    clips: Sequence[str] = ()  # to play in turn. Without any, all are played
    recovery: Controller | None = None  # a get-up policy beside the walker
    get_up: bool = False  # whether the robot starts on the ground, and is to get up


class Machine:
    """Every step reads, checks, and only then writes."""

    HELP = ""  # the operator's keys
    FLAGS: tuple[str, ...] = ()  # those of run.py's that this kind takes, and others do not
    EXAMPLE = ""  # of such flags
    SECONDS = "of the policy"  # what --seconds limits
    LAST, ENDED = "damp", "damped"  # the last state's name, and what it has done to the robot

    def __init__(
        self,
        robot: Any,
        controller: Controller,
        operator: Operator,
        signals: Signals,
        log: Log | None,
        plan: Plan,
    ) -> None:
        self.robot, self.controller, self.operator = robot, controller, operator
        self.signals, self.log, self.plan = signals, log, plan
        self.period, self.safety = controller.about["control_seconds"], controller.about["safety"]
        self.state, self.wish, self.is_told_to_end = "passive", Wish.NONE, False
        self.sensors: Sensors | None = None  # the last that were read, until they are logged
        self.read_at, self.written_at = 0.0, np.inf
        self.found = self.targets = controller.pose  # where it started, and was last sent
        self.sent: Motors | None = None  # the last command, within the torque limits
        self.trusted: Array = None  # the last angles that passed all checks
        self.is_released = False
        self.told: list[str] = []  # what has happened, if no operator has heard it
        self.misses: list[Array] = []  # how far the robot was from what was asked, in each step

    @classmethod
    def usual_command(cls, about: About) -> list[float]:
        """Return the command of a run whose flags give none."""
        return [0.0] * len(about["commands"])

    @classmethod
    def check(cls, about: About, command: Array, plan: Plan) -> None:
        """Raise `Refused` for what this bundle cannot do, before any robot is touched."""

    def summary(self) -> list[str]:
        """Return lines that say how well the run went."""
        return self.told

    def passive(self) -> State | None:
        self._read(is_first=True)
        motors = self._safe_motors()
        assert motors is not None
        if not self._may_step_on(motors, f"take over the robot.{self._warning()}"):
            return None
        if hasattr(self.robot, "take_over"):
            self._read(is_first=True)
            self.robot.take_over()
        sensors = self._read(is_first=True)
        self.found = self.targets = np.where(self.controller.wheels, 0.0, sensors.joint_positions)
        return self._first_state(sensors)

    def run(self) -> None:
        """Go through the states. However that ends, the last one follows."""
        state: State | None = self.passive
        with self.signals.listening(), contextlib.suppress(Halt):
            try:
                try:
                    self.signals.may_halt = True
                    while state:
                        self.state = state.__name__
                        state = self._go_through(state)
                finally:
                    self.signals.may_halt = False
            finally:  # No signal can raise an exception in here.
                self._leave_safe()

    def _first_state(self, sensors: Sensors) -> State:
        """Return the state that follows `passive`."""
        raise NotImplementedError

    def _warning(self) -> str:
        """Return what the operator must know before the robot is taken over."""
        return " It must hang by its base, with its limbs free." * self.plan.excite

    def _safe_motors(self) -> Motors | None:
        """Return what is sent while nothing can be trusted, or None to send nothing."""
        return self.controller.damp()

    def _may_tilt(self) -> bool:
        """Return whether a tilt is no fault in this state."""
        return False

    def _go_through(self, state: State) -> Any:
        return state()

    def _leave_safe(self) -> None:
        """The last command is sent many times, because a message may be lost and a write may fail.

        Nothing is read, because a read may hang.
        """
        self.state, errors = self.LAST, []
        if not (motors := self._safe_motors()):
            return
        for _ in self._steps(LAST_SECONDS):
            try:
                self.robot.write(motors)
                self.read_at += self.period if self.sensors is None else 0
                self._note(motors, self.controller.skill.still)
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def _may_step_on(self, motors: Motors, goal: str) -> bool:
        """Send `motors` until the operator steps on, or the run is to end."""
        self.operator.tell(f"{self.state}: step on to {goal}")
        while self.operator.is_there and not self._is_ending():
            self._read()
            if self.wish is Wish.STEP_ON:
                break
            self._write(motors)
        return not self._is_ending()

    def _tell(self, text: str) -> None:
        """An operator hears this at once, and otherwise it is in the summary."""
        self.operator.tell(text)
        self.told += [text] * (not self.operator.is_there)

    def _release(self) -> None:
        """The robot hears once that a policy is about to start, and may take its time over it."""
        if not self.is_released:
            self.robot.release()
            self.is_released, self.written_at = True, np.inf

    def _is_ending(self) -> bool:
        return bool(self.signals.first) or self.is_told_to_end

    def _count(self, seconds: float) -> int:
        return max(1, round(seconds / float(self.period)))

    def _steps(self, seconds: float) -> Iterable[int]:
        return itertools.count() if np.isinf(seconds) else range(self._count(seconds))

    def _falling(self, seconds: float) -> Array:
        return np.linspace(1, 0, self._count(seconds))

    def _path_to(self, goal: Array, seconds: float) -> Array:
        return np.linspace(self.targets, goal, self._count(seconds))

    def _halt_if(self, fault: str) -> None:
        self.controller.fault = self.controller.fault or fault
        if self.controller.fault or self.signals.is_urgent:  # A driver may have caught its Halt.
            raise Halt

    def _read(self, is_first: bool = False) -> Sensors:
        sensors: Sensors = self.robot.read()
        self.sensors, self.read_at = sensors, self.robot.now()
        if self.controller.is_safe(sensors, self.read_at, is_first, self._may_tilt()):
            self.trusted = np.array(sensors.joint_positions, float)
        self.wish = self.operator.poll(may_steer=self.state == "policy" and "command" in self.FLAGS)
        self.is_told_to_end |= self.wish is Wish.LIE_DOWN
        self._halt_if("the operator asked for it" if self.wish is Wish.DAMP else "")
        return sensors

    def _act(self, sensors: Sensors, command: Array) -> Motors:
        return self.controller.act(self.controller.observe(sensors, command))

    def _write(self, motors: Motors, command: Array = None) -> None:
        assert self.sensors is not None
        now = self.robot.now()
        late = now - self.written_at - self.period
        self._halt_if(
            f"a step came {late:.3f} s late" if late > self.safety["late_seconds"] else ""
        )
        self.written_at = np.inf if self.state == "passive" else now
        self.targets, self.sent = motors.targets, self.controller.limited(motors, self.sensors)
        self.robot.write(self.sent)
        self._note(self.sent, self.controller.skill.still if command is None else command)

    def _note(self, motors: Motors, command: Array) -> None:
        """The log has the kd that the motor is told, without what its joint has of its own."""
        if self.log:
            told = motors._replace(kd=motors.kd - getattr(self.robot, "own_kd", 0.0))
            self.log.add(self.read_at, self.state, command, self.sensors, told)
        self.sensors = None
