"""On SAC's fused path, each chunk of samples goes through all networks at once."""

import torch
from torch import Tensor

from sf_brax.algorithms.sac.autograd import SoftGradients, SoftSteps, Stat
from sf_brax.algorithms.sac.critics import Critics
from sf_brax.algorithms.sac.kernels import CriticSlopes, DrawActions, LowestValue, PolicySlopes
from sf_brax.algorithms.sac.minibatch import Inputs, Minibatch
from sf_brax.kernel.native import Step
from sf_brax.nn.model import Model
from sf_brax.nn.network import Network, sample_rows
from sf_brax.nn.tower import Tower


class FusedSoftGradients(SoftGradients):
    name = "fused"

    def __init__(
        self,
        model: Model,
        critics: Critics,
        log_temperature: Tensor,
        batch: Minibatch,
        dtype: torch.dtype,
    ) -> None:
        super().__init__(model, critics, log_temperature, batch)
        backend, size, actions = batch.backend, batch.size, model.layout.action_size
        self.dtype, self._on, device = dtype, backend.on_lanes, backend.device

        def network(tower: Tower, params: Tensor) -> Network:
            return backend.network(tower, params, dtype, size, even=True)

        self._actor = network(model.layout.towers[0], model.params)
        self._critics = [network(tower, critics.params) for tower in critics.towers]
        self._targets = [network(tower, critics.target) for tower in critics.towers]
        count = len(critics.towers)
        self._head, self._d_head = (sample_rows(2 * actions, size, device) for _ in range(2))
        self._values, self._later_values, self._d_values = (
            sample_rows(count, size, device) for _ in range(3)
        )
        self._d_actions = sample_rows(count * actions, size, device)
        self._bind_kernels(actions, count)
        networks = [self._actor, *self._critics]
        self.steps = SoftSteps(
            backend.summed(networks, size, self._critic_steps, self.critic_sums),
            backend.summed(networks, size, self._actor_steps, self.actor_sums),
            backend.refresh([*self._critics, *self._targets]),
            backend.refresh([self._actor]),
        )

    def _bind_kernels(self, actions: int, count: int) -> None:
        batch, head, stats = self.batch, self._head, self.stats
        weight = torch.full((1,), 1 / batch.size, device=head.device)
        constants = weight, self.log_temperature
        load = batch.backend.load
        draw, policy_slopes = load(DrawActions(actions)), load(PolicySlopes(actions, count))
        critic_slopes, lowest = load(CriticSlopes(count)), load(LowestValue(count))
        later_log_prob = sample_rows(1, batch.size, head.device)
        values = self._values, self._d_values
        self._draw_later = draw.bind(head, batch.noise, batch.later.actions, later_log_prob)
        self._draw_now = draw.bind(head, batch.noise, batch.now.actions, stats[Stat.LOG_PROB][None])
        later = batch.returns, later_log_prob, self._later_values
        self._critic_slopes = critic_slopes.bind(
            *constants, *later, *values, stats[: Stat.LOG_PROB]
        )
        self._lowest = lowest.bind(weight, *values, stats[Stat.POLICY_VALUE][None])
        drawn = head, batch.noise, batch.now.actions
        self._policy_slopes = policy_slopes.bind(*constants, *drawn, self._d_actions, self._d_head)

    def _acting(self, thread: int, inputs: Inputs, draw: Step, span: slice) -> list[Step]:
        forward = self._actor.forward_steps(thread, inputs.actor[:, span].T, self._head[:, span])
        return [*forward, self._on(draw, span)]

    def _critic_steps(self, thread: int, span: slice, sums: Tensor) -> list[Step]:
        now, later = self.batch.now.critic[:, span].T, self.batch.later.critic[:, span].T
        steps = self._acting(thread, self.batch.later, self._draw_later, span)
        for target in self._targets:
            steps += target.forward_steps(thread, later, self._later_values[:, span])
        for critic in self._critics:
            steps += critic.forward_steps(thread, now, self._values[:, span])
        steps.append(self._on(self._critic_slopes, span))
        for critic in self._critics:
            steps += critic.backward_steps(thread, now, self._d_values[:, span], sums)
        return steps

    def _actor_steps(self, thread: int, span: slice, sums: Tensor) -> list[Step]:
        now, d_head = self.batch.now, self._d_head[:, span]
        steps, x = self._acting(thread, now, self._draw_now, span), now.critic[:, span].T
        for critic in self._critics:
            steps += critic.forward_steps(thread, x, self._values[:, span])
        steps.append(self._on(self._lowest, span))
        d_actions = self._d_actions[:, span].chunk(len(self._critics))
        for critic, d_x in zip(self._critics, d_actions, strict=True):
            steps += critic.backward_steps(thread, x, self._d_values[:, span], None, d_x.T)
        steps.append(self._on(self._policy_slopes, span))
        return steps + self._actor.backward_steps(thread, now.actor[:, span].T, d_head, sums)
