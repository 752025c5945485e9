"""A walker follows the operator's velocity, or has its joints excited as it hangs.

passive -> ramp -> stand -> policy or excite -> lie_down -> damp
"""

import numpy as np

from .excitation import excitation
from .interface import About, Array, Motors, Refused
from .legged import Legged
from .machine import Plan, State

COMMAND_MARGIN = 0.02  # A command may pass its trained range by this share of the range's reach.


class Walking(Legged):
    HELP = """\
            step on   lie down    damp at once   walk         turn          stop
  keys      Enter     Backspace   Space          w s a d      q e           x
  gamepad   Start     X           B or Select    left stick   right stick"""
    FLAGS: tuple[str, ...] = "command", "excite"
    EXAMPLE = " --command 0.3 0 0"

    @classmethod
    def check(cls, about: About, command: Array, plan: Plan) -> None:
        if plan.excite and "excitation" not in about:
            raise Refused("--excite needs a newer policy.json. Export the bundle again")
        for value, (name, (low, high)) in zip(command, about["commands"].items(), strict=True):
            margin = COMMAND_MARGIN * max(abs(low), abs(high))
            if value and not low - margin <= value <= high + margin:
                raise Refused(
                    f"the policy was trained for {name} from {low:g} to {high:g}, not {value:g}"
                )

    def summary(self) -> list[str]:
        if not len(settled := np.array(self.misses[self._count(1) :])):
            return self.told
        linear, yaw = np.hypot(settled[:, 0], settled[:, 1]).mean(), abs(settled[:, 2]).mean()
        errors = f"linear_error {linear:.3f} m/s, yaw_error {yaw:.3f} rad/s"
        return [*self.told, f"After the first second: {errors}"]

    def stand(self) -> State:
        if self.plan.excite:
            return self.excite if self._stands_until("excite its joints.") else self.lie_down
        return super().stand()

    def policy(self) -> State:
        self._release()
        for _ in self._steps(self.plan.seconds):
            if self._is_ending():
                break
            sensors, command = self._read(), self.operator.command
            self._write(self._act(sensors, command), command)
            if len(command) and hasattr(self.robot, "velocity"):
                self.misses.append(self.robot.velocity() - command)
        return self.lie_down

    def excite(self) -> State:
        controller, plan = self.controller, self.controller.about["excitation"]
        locked = 0, len(controller.pose) - len(plan["softest"])  # They come last, and keep still.
        for step in self._steps(plan["seconds"]):
            if self._is_ending():
                break
            self._read()
            offsets, shares = excitation(plan, step * self.period)
            offsets, shares = np.pad(offsets, locked), np.pad(shares, locked, constant_values=1)
            own_kd = getattr(self.robot, "own_kd", 0.0)  # Only the motor's part can soften.
            kd = own_kd + shares * (controller.kd - own_kd)
            self._write(Motors(controller.pose + offsets, shares * controller.kp, kd))
        return self.lie_down
