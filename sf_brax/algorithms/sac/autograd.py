"""The critics' and the actor's losses, and their gradients by autograd."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from sf_brax.algorithms.sac.critics import Critics, weights_of
from sf_brax.algorithms.sac.minibatch import Inputs, Minibatch
from sf_brax.kernel.native import Step
from sf_brax.nn.distributions import TanhGaussian, adaptive_gaussian
from sf_brax.nn.model import Model
from sf_brax.nn.network import sample_rows
from sf_brax.nn.tower import Tower


class Stat(IntEnum):
    """What the gradients note of each sample."""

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


class _Towers:
    """Towers in plain torch, on leaves that are views of their parameters."""

    def __init__(self, towers: Sequence[Tower], params: Tensor) -> None:
        self._towers = towers
        views = weights_of(towers, params).items()
        self._weights = {name: view.detach().requires_grad_() for name, view in views}
        self._forms = [[x.whole_form(self._weights) for x in tower.layers] for tower in towers]

    def __call__(self, inputs: Tensor) -> Tensor:
        heads = []
        for tower, forms in zip(self._towers, self._forms, strict=True):
            x = inputs[: tower.obs_size].T
            for form in forms:
                x = form(x)
            heads.append(x.T)
        return torch.cat(heads)

    def differentiate(self, loss: Tensor, gradient: Tensor) -> None:
        slopes = torch.autograd.grad(loss, list(self._weights.values()))
        for view, slope in zip(weights_of(self._towers, gradient).values(), slopes, strict=True):
            view.copy_(slope)


class SoftGradients:
    """Of the losses' means over the minibatch. Each call may overwrite its actions."""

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
        self._policy = _Towers(model.layout.towers[:1], model.params)
        self._q, self._target = (
            _Towers(critics.towers, x) for x in (critics.params, critics.target)
        )
        self.steps = self.by_autograd = SoftSteps(self._of_critics, self._of_actor)

    def _value_of_policy(self, critics: _Towers, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """The lowest value of an action that the policy draws, and its log-probability."""
        policy = TanhGaussian(adaptive_gaussian(self._policy(inputs.actor)))
        noise = self.batch.noise
        x = torch.cat([policy.sample(noise), inputs.critic[len(noise) :]])
        return critics(x).amin(0), policy.log_prob_of_noise(noise)

    def _of_critics(self) -> None:
        with torch.no_grad():
            value, log_prob = self._value_of_policy(self._target, self.batch.later)
            rewards, discount = self.batch.returns.unbind()
            target = rewards + discount * (value - self.log_temperature.exp() * log_prob)
        with torch.enable_grad():
            values = self._q(self.batch.now.critic)
            losses = 0.5 * (values - target).square().sum(0)
            self._q.differentiate(losses.mean(), self.critic_sums[0])
        self.stats[: Stat.LOG_PROB].copy_(torch.stack([losses, values.mean(0), target]).detach())

    def _of_actor(self) -> None:
        with torch.enable_grad():
            value, log_prob = self._value_of_policy(self._q, self.batch.now)
            loss = (self.log_temperature.exp() * log_prob - value).mean()
            self._policy.differentiate(loss, self.actor_sums[0])
        self.stats[Stat.LOG_PROB :].copy_(torch.stack([log_prob, value]).detach())
