"""A minibatch's gradient by the fused path, which is checked against autograd."""

import functools
import logging
from collections.abc import Sequence

import torch
from torch import Tensor

from sf_brax.algorithms.ppo.autograd import Compute, Gradients
from sf_brax.algorithms.ppo.loss import Terms, coefficients, loss_terms, split, table_rows
from sf_brax.algorithms.ppo.loss_kernel import LossGradient, loss_constants
from sf_brax.config.learning import LossSettings
from sf_brax.hardware.cuda import CudaError
from sf_brax.hardware.threads import Threads
from sf_brax.kernel.launch import load
from sf_brax.kernel.native import Step
from sf_brax.kernel.target import CUDA, host_cpu
from sf_brax.nn import kernels
from sf_brax.nn.distributions import distribution_of, squashed
from sf_brax.nn.forward import Forward
from sf_brax.nn.model import Model, initial_params
from sf_brax.nn.native import elementwise
from sf_brax.nn.network import Network, sample_rows, widest
from sf_brax.nn.passes import bind_collect, input_rows
from sf_brax.nn.precision import hold_kinks, tolerance, worst_error
from sf_brax.nn.recurrence import Memory

log = logging.getLogger(__name__)
MAX_FUSED_CHOICES = 256  # the kernel grows with each, and so does its time to compile
_CHECKED_SAMPLES = 512


class FusedGradients(Gradients):
    """Each tower's `Network`, with the loss's kernel in between."""

    name = "fused"

    def __init__(
        self,
        model: Model,
        settings: LossSettings,
        batch_size: int,
        *networks: Network,
    ) -> None:
        super().__init__(model, settings, batch_size, networks[0].threads)
        layout, device, self._networks = model.layout, networks[0].device, networks
        kernel = LossGradient(
            layout.action_size,
            layout.model.continuous_tanh_scale,
            layout.model.adaptive_stddev,
            layout.choices,
        )
        self._kernel = load(
            kernels.compiled(kernel, CUDA if self.head.is_cuda else host_cpu()), device
        )
        self._constants = torch.tensor(loss_constants(settings)).to(device)
        self._d_head = sample_rows(len(self.head), batch_size, device)
        self._parts = sample_rows(layout.log_std_size + len(Terms._fields), batch_size, device)
        # torch's bfloat16 is too coarse to add in, so each chunk's gradient joins a float32 sum.
        self._latest = [total.to(networks[0].gradient_dtype) for total in self._sums]

    def retune(self, settings: LossSettings) -> None:
        super().retune(settings)
        self._constants.copy_(torch.tensor(loss_constants(settings)))

    def anneal(self, factor: float) -> None:
        super().anneal(factor)
        self._constants.copy_(torch.tensor(loss_constants(self.settings, factor)))

    def bind(
        self, x: Tensor, table: Tensor, memory: Memory | None = None, order: Tensor | None = None
    ) -> Compute:
        layout, leader = self.model.layout, widest(self._networks)
        shared, size = [self._constants], table.shape[1]
        if layout.log_std_size:
            shared += [layout.log_std(self.model.params), self.old_log_std]
        head, d_head, parts = (y[:, :size] for y in (self.head, self._d_head, self._parts))
        loss = self._kernel.bind(*shared, head, table, d_head, parts)

        def steps(thread: int, span: slice) -> list[Step]:
            total, latest = self._sums[thread], self._latest[thread]
            in_place = latest.dtype == total.dtype
            rows, forwards = (x[span], []) if order is None else leader.take(thread, x, order[span])
            backwards: list[Step] = []
            for network in self._networks:
                inputs, own = network.inputs(rows), network.tower.outputs
                forwards += network.forward_steps(thread, inputs, head[own, span].T)
                backwards += network.backward_steps(thread, inputs, d_head[own, span].T, latest)
            return [
                *forwards,
                loss if x.is_cuda else elementwise.on_lanes(loss, span),
                *backwards,
                *([] if in_place else [functools.partial(total.add_, latest)]),
            ]

        descend = leader.bind_chunks(size, steps)
        collect = bind_collect(leader, self._sums[: -(-size // leader.chunk)])
        to_log_std = layout.log_std(self.gradient)

        def compute() -> Tensor:
            for network in self._networks:
                network.refresh()
            self.gradient.zero_()
            descend()
            collect()
            sums = parts.sum(1)
            to_log_std.copy_(sums[: layout.log_std_size])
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
    samples.actions.copy_(distribution_of(layout, outputs, log_std).sample(samples.actions))
    samples.old_outputs.mul_(0.1 * log_std.exp()[:, None] if len(log_std) else 0.1).add_(outputs)
    old_policy = distribution_of(layout, samples.old_outputs, log_std)
    samples.old_log_prob.copy_(old_policy.log_prob(samples.actions))
    samples.importance.mul_(0.1).exp_()
    samples.old_value.add_(head[-1])
    samples.weight.fill_(1 / size)
    return x.to(model.params.device), table.to(model.params.device)


def disagreement(fused: FusedGradients, dtype: torch.dtype) -> float:
    """The worst relative error of the head, the terms, or any layer's gradient.

    The weights are fresh, so that the check is repeatable. Autograd takes the loss at the fused
    path's own head, so that rounding puts no sample on the other side of a clip.
    """
    model, layout, settings = fused.model, fused.model.layout, fused.settings
    kept = model.params.clone()
    model.params.copy_(initial_params(layout, seed=0))
    hold_kinks(layout.towers, model.params)
    fused.old_log_std.copy_(layout.log_std(model.params))
    x, table = random_minibatch(model, min(_CHECKED_SAMPLES, fused.head.shape[1]), dtype)
    got_terms, got_head = fused.bind(x, table)(), fused.head[:, : len(x)]
    forward = Forward(layout, model.params, differentiable=True)
    with torch.enable_grad():
        head = forward(x).head
        as_fused = got_head + (head - head.detach())
        terms = loss_terms(layout, as_fused, forward.log_std, fused.old_log_std, table, settings)
        weighted = [x * term for x, term in zip(coefficients(settings), terms, strict=True)]
    gradient = torch.zeros_like(kept)
    slopes = torch.autograd.grad(weighted, list(forward.weights.values()))
    for view, slope in zip(layout.pieces(gradient).values(), slopes, strict=True):
        view.copy_(slope)
    model.params.copy_(kept)
    spans = [slice(x.offset, x.end) for tower in layout.towers for x in tower.layers]
    pairs = [
        (fused.gradient[span], gradient[span]) for span in (slice(layout.log_std_size), *spans)
    ]
    pairs += [(got_head, head.detach()), (got_terms, torch.stack(terms).detach())]
    return worst_error(pairs)


def tolerance_of(network: Network) -> float:
    return tolerance(network.dtype, network.device)


def checked_gradients(
    model: Model,
    settings: LossSettings,
    batch_size: int,
    threads: Threads,
    networks: Sequence[Network],
) -> Gradients:
    """The fused path if it has this model and agrees with autograd on this machine."""
    plain = Gradients(model, settings, batch_size, threads)
    if not networks or sum(model.layout.choices) > MAX_FUSED_CHOICES or settings.extra_loss:
        return plain
    network = networks[0]
    try:
        fused = FusedGradients(model, settings, batch_size, *networks)
    except (ImportError, CudaError) as cause:
        log.warning("Cannot load the fused loss (%s). Using autograd, which is slower.", cause)
        return plain
    if (error := disagreement(fused, network.dtype)) < tolerance_of(network):
        return fused
    log.warning("The fused gradient is off by %.1e of autograd's. Using autograd.", error)
    return plain
