"""In the export's check, a prompter gives the controller and the env the same command."""

import numpy as np
import torch
from torch import Tensor

from sf_brax.envs.batch import EnvBatch
from sf_brax.envs.velocity import rows_of
from sf_brax.policy.commands import HeldCommand
from sf_brax.tools.bundle.runtime.controller import Controller
from sf_brax.tools.bundle.runtime.imitating import Imitation
from sf_brax.tools.bundle.runtime.interface import Array, Motors
from sf_brax.tools.bundle.runtime.lifting import Lift
from sf_brax.tools.bundle.runtime.recovering import Recovery

_VELOCITY = 0.3, -0.2, 0.4
_STANDING = range(12, 16)  # In these steps the velocity is zero, which may stop the clock.


class Prompter:
    """This one passes on the env's own command, if it has any."""

    def __init__(self, envs: EnvBatch, controller: Controller) -> None:
        self.envs, self.controller = envs, controller

    def start(self, angles: Array) -> Array:
        """An episode starts at these angles. Return the targets that its motors had before."""
        return self.controller.pose

    def command(self, obs: Tensor, compared: int) -> Array:
        return self._envs_command()

    def targets(self, motors: Motors) -> Array:
        """Return the targets as the env rounds them."""
        return self._from_pose(self.controller.action)

    def _envs_command(self) -> Array:
        rows = rows_of(self.envs.shape.state_fields, "env.info['command']")
        return self.envs.state.view(torch.float32)[rows, 0].numpy().astype(float)

    def _from_pose(self, action: Array) -> Array:
        controller = self.controller
        targets = controller.pose.astype(np.float32)
        targets[controller.driven] += controller.scale.astype(np.float32) * action
        return targets


class _OfVelocity(Prompter):
    def __init__(self, envs: EnvBatch, controller: Controller) -> None:
        super().__init__(envs, controller)
        # Once Playground's T1 has stood, its env leaves both feet on one phase. run.py does not.
        has_still_phase = (controller.about["clock"] or {}).get("phase_when_still") is not None
        self._standing = () if has_still_phase else _STANDING
        self._held = HeldCommand(envs, _VELOCITY)

    def command(self, obs: Tensor, compared: int) -> Array:
        command = (0.0, 0.0, 0.0) if compared in self._standing else _VELOCITY
        self._held.change(command)
        self._held.hold(obs)
        return np.array(command)


class _OfRecovery(Prompter):
    def start(self, angles: Array) -> Array:
        targets, driven = self.controller.pose.copy(), self.controller.driven
        targets[driven] = np.where(self.controller.wheels, 0, angles)[driven]
        return targets

    def targets(self, motors: Motors) -> Array:
        skill = self.controller.skill
        assert isinstance(skill, Recovery)
        return self._from_pose(skill.filtered)


class _OfMotion(Prompter):
    def start(self, angles: Array) -> Array:
        skill, targets = self.controller.skill, self.controller.pose.copy()
        assert isinstance(skill, Imitation)
        targets[skill.driven] = skill.tape["targets"][int(self._envs_command()[0])]
        return targets

    def command(self, obs: Tensor, compared: int) -> Array:
        row = self._envs_command()[0]
        return np.array([row, row + 1, 0])

    def targets(self, motors: Motors) -> Array:
        skill = self.controller.skill
        assert isinstance(skill, Imitation)
        offsets = skill.tape["targets"][skill.next_row] - np.float32(skill.pose[skill.driven])
        return self._from_pose(self.controller.action + offsets / np.float32(skill.scale))


class _OfLift(Prompter):
    def start(self, angles: Array) -> Array:
        """The env's arm starts a hair from its ready pose."""
        skill = self.controller.skill
        assert isinstance(skill, Lift)
        skill.angles = angles[skill.arm]
        return angles

    def targets(self, motors: Motors) -> Array:
        return motors.targets.astype(np.float32)


PROMPTERS = {"velocity": _OfVelocity, "motion": _OfMotion, "recover": _OfRecovery, "lift": _OfLift}
