"""A robot on legs goes to its pose before its policy starts, and lies down after it.

passive -> ramp -> stand -> policy -> lie_down -> damp
"""

import numpy as np

from .interface import Motors, Sensors
from .machine import Machine, State


class Legged(Machine):
    """`passive` and `stand` wait for the operator, if there is one."""

    def ramp(self) -> State:
        for targets in self._path_to(self.controller.pose, self.safety["ramp_seconds"]):
            if self._is_ending():
                return self.lie_down
            self._read()
            self._write(self.controller.hold(targets))
        return self.stand

    def stand(self) -> State:
        return self.policy if self._stands_until("start the policy.") else self.lie_down

    def policy(self) -> State:
        raise NotImplementedError

    def lie_down(self) -> None:
        """If the policy never started, the robot goes back as it was found."""
        if self.controller.steps:
            self._stop_and_sink()
        else:
            self.targets = np.where(self.controller.wheels, 0.0, self.targets)
            for targets in self._path_to(self.found, self.safety["ramp_seconds"]):
                self._read()
                self._write(self.controller.hold(targets))
            self._fade(self.controller.hold(self.targets))

    def _first_state(self, sensors: Sensors) -> State:
        return self.ramp

    def _stands_until(self, goal: str) -> bool:
        return self._may_step_on(self.controller.hold(self.targets), goal)

    def _balancing(self, sensors: Sensors) -> Motors:
        """Return what keeps the robot up while it is asked for nothing."""
        return self._act(sensors, self.controller.skill.still)

    def _stop_and_sink(self) -> None:
        """The policy stops, and keeps the balance while its targets give way to the rest pose."""
        controller, rest = self.controller, self.controller.rest
        for _ in self._steps(self.safety["stop_seconds"]):
            self._write(self._balancing(self._read()))
        for share in self._falling(self.safety["lie_down_seconds"]):
            motors = self._balancing(self._read())
            if rest is None:  # Without that pose, the robot sinks as its gains fall.
                self._write(motors._replace(kp=share**2 * motors.kp))
            else:
                shares = np.where(controller.wheels, 1, share)
                self._write(controller.hold(rest + shares * (motors.targets - rest)))
        if rest is not None:
            self._fade(controller.hold(rest))

    def _fade(self, motors: Motors) -> None:
        """The gain kp falls to zero, so that the robot sinks the rest of the way."""
        for share in self._falling(self.safety["fade_seconds"]):
            self._read()
            self._write(motors._replace(kp=share**2 * motors.kp))
