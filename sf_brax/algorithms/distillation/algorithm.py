"""A student acts, and learns what its teacher would have done (DAgger, arXiv 1011.0686).

The teacher reads the rows of an observation that are otherwise the critic's. Its outputs take the
place of the old policy's in APPO's table, and the loss is the KL term alone. So this shares APPO's
fused passes, and its checks.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from sf_brax.algorithms.descent import Descent
from sf_brax.algorithms.distillation.spec import Spec
from sf_brax.algorithms.ppo.algorithm import PPO
from sf_brax.algorithms.ppo.loss import Terms, split
from sf_brax.algorithms.protocol import Setup
from sf_brax.config.learning import ModelSettings
from sf_brax.config.option import options_of
from sf_brax.config.settings import Config
from sf_brax.envs.shape import EnvShape
from sf_brax.nn.actor import Actor
from sf_brax.nn.distributions import squashed
from sf_brax.nn.layout import Layout
from sf_brax.nn.model import Model
from sf_brax.runs.checkpoint_bytes import Checkpoint
from sf_brax.runs.formats import OWN_KEY

_KL_ALONE = {"kl_loss_coeff": 1.0, "value_loss_coeff": 0.0, "exploration_loss_coeff": 0.0}


def _teacher(stored: Mapping[str, Any], device: torch.device) -> Model:
    """A checkpoint may be a stranger's, so no setting that names code is taken from it."""
    safe = {k: x for k, x in options_of(ModelSettings).items() if x.is_safe_from_hub}
    values = {k: safe[k].parse(x) for k, x in stored["settings"].items() if k in safe}
    shape = EnvShape(state_fields=(), **stored["sizes"])
    model = Model(Layout.of(ModelSettings(**values), shape), device)
    model.load(stored["model"])
    return model


class Distillation(PPO):
    def __init__(self, setup: Setup) -> None:
        super().__init__(dataclasses.replace(setup, config=setup.config.with_values(_KL_ALONE)))
        assert setup.stored is not None
        self._stored, teacher = setup.stored, _teacher(setup.stored, setup.device)
        agents, shape = self.config.batch.trajectories, setup.shape
        self._teacher = Actor(teacher.layout, agents, setup.device, setup.threads, critic=False)
        self._teacher.load(teacher.params, teacher.input_transform())
        self._seen = self.batch.obs[:-1, shape.actor_obs_size * bool(shape.privileged_size) :]
        self._teacher_outputs = torch.zeros_like(self.batch.heads[:, :-1])

    def _is_lagged(self) -> bool:
        return False  # what the teacher says does not depend on who acted

    def retune(self, config: Config) -> None:
        super().retune(config.with_values(_KL_ALONE))

    def _fill(self, valid: Tensor) -> None:
        super()._fill(valid)
        for obs, outputs in zip(self._seen, self._teacher_outputs, strict=True):
            outputs.copy_(self._teacher.outputs(obs))
        self.samples.imitate(self._teacher_outputs)

    def state(self) -> Checkpoint:
        state = super().state()
        return state | {OWN_KEY: state[OWN_KEY] | {Spec.checkpoint_key: self._stored}}

    def scalars(self) -> dict[str, Tensor]:
        layout, head = self.model.layout, self.gradients.head
        wanted = split(self.samples.table[:, -head.shape[1] :], layout.action_size).old_outputs
        return Descent.scalars(self) | {
            "loss": Terms(*self.terms).kl,
            "imitation_error": (squashed(layout, head) - wanted).square().mean().sqrt(),
            "actual_lr": self.optimiser.rate * self.valid_share * self.gradients.annealing,
        }

    def diagnostics(self) -> None:
        return None
