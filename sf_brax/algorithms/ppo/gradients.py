"""The fused path gives a minibatch's gradient without autograd."""

import functools

import torch
from torch import Tensor

from sf_brax.algorithms.ppo.autograd import Compute, Gradients
from sf_brax.algorithms.ppo.loss import Terms
from sf_brax.algorithms.ppo.loss_kernel import LossGradient, loss_constants
from sf_brax.config.learning import LossSettings
from sf_brax.kernel.native import Step
from sf_brax.nn.backend.interface import Backend
from sf_brax.nn.kernels import ELEMENTS
from sf_brax.nn.layout import Layout
from sf_brax.nn.model import Model
from sf_brax.nn.network import sample_rows, widest
from sf_brax.nn.passes import Passes, input_rows
from sf_brax.nn.recurrence import Memory

MAX_FUSED_CHOICES = 256  # the kernel grows with each, and so does its time to compile


def can_fuse(layout: Layout, settings: LossSettings, backend: Backend) -> bool:
    has_kernel = sum(layout.choices) <= MAX_FUSED_CHOICES and not settings.extra_loss
    return has_kernel and backend.has_networks(layout.towers)


def loss_kernel(layout: Layout, dtype: torch.dtype) -> LossGradient:
    policy = layout.model.continuous_tanh_scale, layout.model.adaptive_stddev, layout.choices
    return LossGradient(layout.action_size, *policy, ELEMENTS[dtype])


class FusedGradients(Gradients):
    """A chunk goes through each tower's `Network`, the loss's kernel, and back."""

    name = "fused"

    def __init__(
        self,
        model: Model,
        settings: LossSettings,
        batch_size: int,
        backend: Backend,
        dtype: torch.dtype,
        steps: int = 1,
    ) -> None:
        """`steps` is the length of a recurrent model's sequences."""
        super().__init__(model, settings, batch_size, backend)
        layout, device = model.layout, backend.device
        self.steps = steps
        self.passes = Passes(layout, model.params, dtype, backend, batch_size, steps=steps)
        operand = dtype if backend.fuses else torch.float32  # as the products read it
        self._kernel = backend.load(loss_kernel(layout, operand))
        self._constants = torch.tensor(loss_constants(settings)).to(device)
        self._d_head = sample_rows(len(self.head), batch_size, device, operand)
        self._parts = sample_rows(layout.log_std_size + len(Terms._fields), batch_size, device)
        chunk = widest(self.passes.networks).chunk  # a thread copies this many shuffled samples
        self._taken = functools.cache(lambda thread: input_rows(layout, chunk, dtype, device))

    def retune(self, settings: LossSettings) -> None:
        super().retune(settings)
        self._constants.copy_(torch.tensor(loss_constants(settings)))

    def anneal(self, factor: float) -> None:
        super().anneal(factor)
        # A copy from the host would wait for the device.
        self._constants[-1].fill_(self.settings.exploration_loss_coeff * factor)

    def bind(
        self, x: Tensor, table: Tensor, memory: Memory | None = None, order: Tensor | None = None
    ) -> Compute:
        layout, backend, networks = self.model.layout, self.backend, self.passes.networks
        shared, size = [self._constants], table.shape[1]
        if layout.log_std_size:
            shared += [layout.log_std(self.model.params), self.old_log_std]
        head, d_head, parts = (y[:, :size] for y in (self.head, self._d_head, self._parts))
        loss = self._kernel.bind(*shared, head, table, d_head, parts)

        def steps(thread: int, span: slice, sums: Tensor) -> list[Step]:
            rows, forwards, backwards = x[span], [], []
            if order is not None:
                rows = self._taken(thread)[: len(order[span])]
                forwards.append(backend.take_rows(x, order[span], rows))
            part = memory and memory.part(span)
            for network in networks:
                forwards += network.forward_steps(thread, rows, head[:, span], part)
                backwards += network.backward_steps(thread, rows, d_head[:, span], sums, None, part)
            return [*forwards, backend.on_lanes(loss, span), *backwards]

        descend = backend.summed(networks, size, steps, self._sums)
        to_log_std = layout.log_std(self.gradient)

        def compute() -> Tensor:
            self.passes.refresh()
            descend()
            self._threads.task_done()
            sums = parts.sum(1)
            to_log_std.copy_(sums[: layout.log_std_size])
            return sums[layout.log_std_size :]

        return compute
