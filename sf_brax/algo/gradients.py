"""A minibatch's gradient by the fused path, which is checked against autograd."""

import functools
import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from sf_brax.algo import kernels
from sf_brax.algo.autograd import Compute, Gradients
from sf_brax.algo.forward import Forward
from sf_brax.algo.loss import Terms, split, table_rows
from sf_brax.algo.model import Model, initial_params
from sf_brax.algo.network import Network, sample_rows
from sf_brax.algo.passes import input_rows
from sf_brax.algo.policies import policy_of, squashed
from sf_brax.algo.recurrence import Memory
from sf_brax.config.settings import LossSettings
from sf_brax.hardware.cuda import CudaError
from sf_brax.hardware.threads import Threads
from sf_brax.kernel.launch import load
from sf_brax.kernel.native import Step
from sf_brax.kernel.target import CUDA, host_cpu

__all__ = ["FusedGradients", "Gradients", "checked_gradients", "random_minibatch"]
log = logging.getLogger(__name__)
MAX_FUSED_CHOICES = 256  # the kernel grows with each, and so does its time to compile


class FusedGradients(Gradients):
    """For plain towers: each one's `Network`, with the loss's kernel in between."""

    name = "fused"

    def __init__(
        self,
        model: Model,
        settings: LossSettings,
        batch_size: int,
        beat: Callable[[], None],
        *networks: Network,
    ) -> None:
        super().__init__(model, settings, batch_size, beat, networks[0].threads)
        layout, device, self._networks = model.layout, networks[0].device, networks
        kernel = kernels.LossGradient(
            layout.action_size,
            layout.model.continuous_tanh_scale,
            layout.model.adaptive_stddev,
            layout.choices,
        )
        self._kernel = load(
            kernels.compiled(kernel, CUDA if self.head.is_cuda else host_cpu()), device
        )
        self._constants = torch.tensor(kernels.loss_constants(settings)).to(device)
        self._d_head = sample_rows(len(self.head), batch_size, device)
        self._parts = sample_rows(layout.log_std_size + len(Terms._fields), batch_size, device)
        # bfloat16 is too coarse to add in, so each chunk's gradient is added to a float32 sum.
        self._latest = [total.to(networks[0].gradient_dtype) for total in self._sums]
        self._matrices = [[x.matrices(flat) for x in networks] for flat in self._latest]

    def retune(self, settings: LossSettings) -> None:
        super().retune(settings)
        self._constants.copy_(torch.tensor(kernels.loss_constants(settings)))

    def bind(self, x: Tensor, table: Tensor, memory: Memory | None = None) -> Compute:
        layout, widest = self.model.layout, min(self._networks, key=lambda network: network.chunk)
        shared = [self._constants]
        if layout.log_std_size:
            shared += [layout.log_std(self.model.params), self.old_log_std]
        parts = self._parts[:, : len(x)]

        def steps(thread: int, span: slice) -> list[Step]:
            head, d_head = self.head[:, span], self._d_head[:, span]
            total, latest = self._sums[thread], self._latest[thread]
            in_place = latest is total
            forwards: list[Step] = []
            backwards: list[Step] = []
            towers = zip(layout.towers, self._networks, self._matrices[thread], strict=True)
            for tower, network, sums in towers:
                inputs, own = x[span, tower.columns.start :][:, : network.depths[0]], tower.outputs
                forwards += network.forward_steps(thread, inputs, head[own].T)
                backwards += network.backward_steps(thread, inputs, d_head[own].T, sums, in_place)
            return [
                *forwards,
                self._kernel.bind(*shared, head, table[:, span], d_head, self._parts[:, span]),
                *backwards,
                *([] if in_place else [functools.partial(total.add_, latest)]),
            ]

        descend = widest.bind_chunks(len(x), steps)
        sums_in_use = self._sums[: -(-len(x) // widest.chunk)]

        def compute() -> Tensor:
            for network in self._networks:
                network.refresh()
            for total in sums_in_use:
                total.zero_()
            descend(self.beat)
            for total in sums_in_use[1:]:
                self.gradient += total
            sums = parts.sum(1)
            layout.log_std(self.gradient).copy_(sums[: layout.log_std_size])
            return sums[layout.log_std_size :]

        return compute


def random_minibatch(model: Model, size: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Seeded samples near the model's policy, of which some are clipped and some are not."""
    layout, generator = model.layout, torch.Generator().manual_seed(0)
    x = input_rows(layout, size, dtype, torch.device("cpu"))
    for rows, columns in layout.feeds:
        x[:, columns] = torch.randn(size, rows.stop - rows.start, generator=generator)
    params = model.params.cpu()
    memory = Memory(torch.zeros(layout.state_size, size))
    head, log_std = Forward(layout, params)(x, memory).head, layout.log_std(params)
    table = torch.randn(
        table_rows(layout.action_size, layout.policy_size), size, generator=generator
    )
    samples, outputs = split(table, layout.action_size), squashed(layout, head)
    samples.actions.copy_(policy_of(layout, outputs, log_std).sample(samples.actions))
    samples.old_outputs.mul_(0.1 * log_std.exp()[:, None] if len(log_std) else 0.1).add_(outputs)
    old_policy = policy_of(layout, samples.old_outputs, log_std)
    samples.old_log_prob.copy_(old_policy.log_prob(samples.actions))
    samples.importance.mul_(0.1).exp_()
    samples.old_value.add_(head[-1])
    samples.weight.fill_(1 / size)
    return x.to(model.params.device), table.to(model.params.device)


def _disagreement(fused: FusedGradients, plain: Gradients, dtype: torch.dtype) -> float:
    """The fused gradient's relative error, on fresh weights so that the check is repeatable."""
    model = plain.model
    kept = model.params.clone()
    model.params.copy_(initial_params(model.layout, seed=0))
    x, table = random_minibatch(model, min(512, plain.head.shape[1]), dtype)
    results = []
    for path in (fused, plain):
        path.old_log_std.copy_(model.layout.log_std(model.params))
        terms = path.bind(x, table)()
        results.append((path.gradient, terms))
    model.params.copy_(kept)
    errors = [(a - b).norm() / b.norm().clamp(min=1e-6) for a, b in zip(*results, strict=True)]
    return float(torch.stack(errors).max())


def checked_gradients(
    model: Model,
    settings: LossSettings,
    batch_size: int,
    beat: Callable[[], None],
    threads: Threads,
    networks: Sequence[Network],
) -> Gradients:
    """The fused path if it has this model and agrees with autograd on this machine."""
    plain = Gradients(model, settings, batch_size, beat, threads)
    if not networks or sum(model.layout.choices) > MAX_FUSED_CHOICES or settings.extra_loss:
        return plain
    network = networks[0]
    try:
        fused = FusedGradients(model, settings, batch_size, beat, *networks)
    except (ImportError, CudaError) as cause:
        log.warning("Cannot load the fused loss (%s). Using autograd, which is slower.", cause)
        return plain
    # In low precision, rounding moves a few samples across the edge of a clip.
    exact = network.dtype == torch.float32 and network.device.type == "cpu"
    error = _disagreement(fused, plain, network.dtype)
    if error < (1e-3 if exact else 0.15):
        return fused
    log.warning("The fused gradient is off by %.1e of autograd's. Using autograd.", error)
    return plain
