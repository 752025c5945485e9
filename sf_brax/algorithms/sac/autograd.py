"""Autograd gives the gradients of the critics' and the actor's losses."""

from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from sf_brax.algorithms.sac.critics import Critics
from sf_brax.algorithms.sac.minibatch import Inputs, Minibatch
from sf_brax.kernel.native import Step
from sf_brax.nn.distributions import TanhGaussian, adaptive_gaussian
from sf_brax.nn.forward import Forward
from sf_brax.nn.model import Model
from sf_brax.nn.network import sample_rows


class Stat(IntEnum):
    """The gradients note these statistics of each sample."""

    CRITIC_LOSS = 0
    VALUE = 1  # of the stored action, averaged over the critics
    TARGET = 2
    LOG_PROB = 3  # of the policy's action
    POLICY_VALUE = 4  # the lowest critic's, of that action


class SoftSteps(NamedTuple):
    of_critics: Step  # it leaves the gradient in the first row of `critic_sums`
    of_actor: Step
    refresh_critics: Step = lambda: None  # for after the critics or their targets have changed
    refresh_actor: Step = lambda: None


class SoftGradients:
    """The gradients are of the losses' means over the minibatch, whose actions they overwrite."""

    name, dtype = "autograd", torch.float32

    def __init__(
        self, model: Model, critics: Critics, log_temperature: Tensor, batch: Minibatch
    ) -> None:
        self.model, self.critics, self.batch = model, critics, batch
        self.log_temperature, threads = log_temperature, batch.backend.threads.count
        self.actor_sums, self.critic_sums = (
            params.new_zeros(threads, len(params)) for params in (model.params, critics.params)
        )
        self.stats = sample_rows(len(Stat), batch.size, model.params.device)
        self._policy = Forward(model.layout, model.params, differentiable=True)
        self._q = Forward(critics, critics.params, differentiable=True)
        self._target = Forward(critics, critics.target)
        self.steps = self.by_autograd = SoftSteps(self._of_critics, self._of_actor)

    def _value_of_policy(self, critics: Forward, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Returns the lowest value of an action that the policy draws, and its log-probability."""
        policy = TanhGaussian(adaptive_gaussian(self._policy(inputs.actor.T, critic=False).head))
        noise = self.batch.noise
        x = torch.cat([policy.sample(noise), inputs.critic[len(noise) :]])
        return critics(x.T).head.amin(0), policy.log_prob_of_noise(noise)

    def _of_critics(self) -> None:
        with torch.no_grad():
            value, log_prob = self._value_of_policy(self._target, self.batch.later)
            rewards, discount = self.batch.returns.unbind()
            target = rewards + discount * (value - self.log_temperature.exp() * log_prob)
        with torch.enable_grad():
            values = self._q(self.batch.now.critic.T).head
            losses = 0.5 * (values - target).square().sum(0)
            self._q.add_gradient(losses.mean(), self.critics.pieces(self.critic_sums[0].zero_()))
        self.stats[: Stat.LOG_PROB].copy_(torch.stack([losses, values.mean(0), target]).detach())

    def _of_actor(self) -> None:
        with torch.enable_grad():
            value, log_prob = self._value_of_policy(self._q, self.batch.now)
            loss = (self.log_temperature.exp() * log_prob - value).mean()
            self._policy.add_gradient(loss, self.model.layout.pieces(self.actor_sums[0].zero_()))
        self.stats[Stat.LOG_PROB :].copy_(torch.stack([log_prob, value]).detach())
