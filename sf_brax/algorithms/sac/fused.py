"""SAC's gradients by the fused path: each chunk of samples goes through all networks at once."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor

from sf_brax.algorithms.sac.autograd import Seen, SoftGradients, SoftSteps
from sf_brax.algorithms.sac.critics import Critics
from sf_brax.algorithms.sac.kernels import CriticSlopes, DrawActions, LowestValue, PolicySlopes
from sf_brax.algorithms.sac.minibatch import Inputs, Replayed
from sf_brax.hardware.threads import Threads
from sf_brax.kernel.launch import load
from sf_brax.kernel.native import NativeCall, Step
from sf_brax.kernel.target import CUDA, host_cpu
from sf_brax.nn import kernels
from sf_brax.nn.layers.layer import padded
from sf_brax.nn.model import Model
from sf_brax.nn.native import elementwise
from sf_brax.nn.native.crew import Crew
from sf_brax.nn.native.memory import clearing
from sf_brax.nn.native.products import Products
from sf_brax.nn.network import Network, sample_rows, widest
from sf_brax.nn.passes import bind_collect, bind_refresh, fastest_network
from sf_brax.nn.tower import Tower


def _even_chunk(size: int) -> int:
    """A minibatch has few chunks, so a short last one would leave a thread idle."""
    return min(padded(-(-size // -(-size // 128))), Products.chunk, size)


def _forward(network: Network, thread: int, x: Tensor, head: Tensor) -> list[Step]:
    return network.forward_steps(thread, network.inputs(x.T), head[network.tower.outputs].T)


def _backward(network: Network, thread: int, x: Tensor, d_head: Tensor, sums: Tensor) -> list[Step]:
    d_own = d_head[network.tower.outputs].T
    return network.backward_steps(thread, network.inputs(x.T), d_own, sums[thread])


class FusedSoftGradients(SoftGradients):
    name = "fused"

    def __init__(
        self,
        model: Model,
        critics: Critics,
        log_temperature: Tensor,
        batch: Replayed,
        threads: Threads,
        crew: Crew | None,
        dtype: torch.dtype,
    ) -> None:
        super().__init__(model, critics, log_temperature, batch, threads.count)
        self.dtype = dtype
        device, size, actions = model.params.device, batch.size, model.layout.action_size

        def network(tower: Tower, params: Tensor) -> Network:
            rows = _even_chunk(size) if crew else size
            return fastest_network(tower, params, dtype, threads, rows, crew)

        self.actor = network(model.layout.towers[0], model.params)
        self._critics = [network(tower, critics.params) for tower in critics.towers]
        self._targets = [network(tower, critics.target) for tower in critics.towers]
        self._spare = torch.zeros_like(self.critic_sums)
        count = len(critics.towers)
        self._head, self._d_head = (sample_rows(2 * actions, size, device) for _ in range(2))
        self._values, self._later_values, self._d_values = (
            sample_rows(count, size, device) for _ in range(3)
        )
        self._d_actions = sample_rows(count * actions, size, device)
        self._bind_kernels(actions, count)
        self._crew = crew

    def bind(self) -> SoftSteps:
        of_critics = self._summing(self._critic_steps, self.critic_sums)
        of_actor = self._summing(self._actor_steps, self.actor_sums)
        critics = [*self._critics, *self._targets]
        return SoftSteps(
            of_critics, of_actor, [bind_refresh(critics)], [bind_refresh([self.actor])]
        )

    def _summing(self, steps: Callable[[int, slice], list[Step]], sums: Tensor) -> list[Step]:
        leader, size = widest([self.actor, *self._critics]), self.batch.size
        sums = sums[: -(-size // leader.chunk)]
        collect = [bind_collect(leader, sums)] if len(sums) > 1 else []
        if not self._crew:
            return [sums[0].zero_, leader.bind_chunks(size, steps), *collect]
        calls = cast(Callable[[int, slice], list[NativeCall]], steps)
        return [clearing(sums[0]), self._crew.share(range(size), leader.chunk, calls), *collect]

    def _bind_kernels(self, actions: int, count: int) -> None:
        batch, head, seen = self.batch, self._head, self.seen
        weight = torch.full((1,), 1 / batch.size, device=head.device)
        constants = weight, self.log_temperature
        draw, critic_slopes, lowest, policy_slopes = (
            load(kernels.compiled(kernel, CUDA if head.is_cuda else host_cpu()), head.device)
            for kernel in (
                DrawActions(actions),
                CriticSlopes(count),
                LowestValue(count),
                PolicySlopes(actions, count),
            )
        )
        later_log_prob = sample_rows(1, batch.size, head.device)
        values = self._values, self._d_values
        self._draw_later = draw.bind(head, batch.noise, batch.later.actions, later_log_prob)
        self._draw_now = draw.bind(head, batch.noise, batch.now.actions, seen[Seen.LOG_PROB][None])
        later = batch.returns, later_log_prob, self._later_values
        self._critic_slopes = critic_slopes.bind(*constants, *later, *values, seen[: Seen.LOG_PROB])
        self._lowest = lowest.bind(weight, *values, seen[Seen.POLICY_VALUE][None])
        drawn = head, batch.noise, batch.now.actions
        self._policy_slopes = policy_slopes.bind(*constants, *drawn, self._d_actions, self._d_head)

    def _on(self, kernel: Step, span: slice) -> Step:
        return kernel if self.seen.is_cuda else elementwise.on_lanes(kernel, span)

    def _acting(self, thread: int, inputs: Inputs, draw: Step, span: slice) -> list[Step]:
        forward = _forward(self.actor, thread, inputs.actor[:, span], self._head[:, span])
        return [*forward, self._on(draw, span)]

    def _critic_steps(self, thread: int, span: slice) -> list[Step]:
        now, later = self.batch.now.critic[:, span], self.batch.later.critic[:, span]
        steps = self._acting(thread, self.batch.later, self._draw_later, span)
        for target in self._targets:
            steps += _forward(target, thread, later, self._later_values[:, span])
        for critic in self._critics:
            steps += _forward(critic, thread, now, self._values[:, span])
        steps.append(self._on(self._critic_slopes, span))
        for critic in self._critics:
            steps += _backward(critic, thread, now, self._d_values[:, span], self.critic_sums)
        return steps

    def _actor_steps(self, thread: int, span: slice) -> list[Step]:
        now, d_values = self.batch.now, self._d_values[:, span]
        steps, x = self._acting(thread, now, self._draw_now, span), now.critic[:, span]
        for critic in self._critics:
            steps += _forward(critic, thread, x, self._values[:, span])
        steps.append(self._on(self._lowest, span))
        d_actions = self._d_actions[:, span].chunk(len(self._critics))
        for critic, d_x in zip(self._critics, d_actions, strict=True):
            ends = critic.inputs(x.T), d_values[critic.tower.outputs].T, d_x.T
            steps += critic.through_steps(thread, *ends, self._spare[thread])
        steps.append(self._on(self._policy_slopes, span))
        ends_of_actor = now.actor[:, span], self._d_head[:, span]
        return steps + _backward(self.actor, thread, *ends_of_actor, self.actor_sums)
