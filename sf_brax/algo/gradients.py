"""A minibatch's gradient: by autograd, and by the fused path that is checked against it."""

import functools
import logging
from collections.abc import Callable

import torch
from torch import Tensor

from sf_brax.algo import kernels
from sf_brax.algo.gaussian import bounded, log_prob, means
from sf_brax.algo.loss import Terms, coefficients, loss_terms, split, table_rows
from sf_brax.algo.model import Model, forward, initial_params
from sf_brax.algo.network import Network, input_matrix, sample_rows
from sf_brax.config.settings import LossSettings
from sf_brax.hardware.cuda import CudaError
from sf_brax.hardware.threads import spans
from sf_brax.kernel.launch import load
from sf_brax.kernel.native import Step
from sf_brax.kernel.target import CUDA, host_cpu

log = logging.getLogger(__name__)
Compute = Callable[[], Tensor]  # fills `gradient` and `head`, and returns the four `Terms`
_AUTOGRAD_CPU_CHUNK = 4096


class Gradients:
    """The autograd path."""

    name = "autograd"

    def __init__(
        self, model: Model, settings: LossSettings, batch_size: int, beat: Callable[[], None]
    ) -> None:
        self.model, self.settings, self.beat = model, settings, beat
        self.gradient = torch.zeros_like(model.params)
        self.old_log_std = model.layout.log_std(model.params).clone()
        self.head = sample_rows(model.layout.action_size + 1, batch_size, model.params.device)

    def retune(self, settings: LossSettings) -> None:
        self.settings = settings

    def bind(self, x: Tensor, table: Tensor) -> Compute:
        """For a minibatch that will be in `x`, an `input_matrix`, and in `table`."""
        layout = self.model.layout
        chunks = spans(len(x), len(x) if x.is_cuda else _AUTOGRAD_CPU_CHUNK)

        def compute() -> Tensor:
            params = self.model.params.detach().requires_grad_()
            sums = []
            self.gradient.zero_()
            for span in chunks:
                with torch.enable_grad():
                    head = forward(layout, params, x[span, : layout.obs_size].float())
                    terms = loss_terms(
                        *(head, layout.log_std(params), self.old_log_std, table[:, span]),
                        *(self.settings, layout.model.continuous_tanh_scale),
                    )
                    pairs = zip(coefficients(self.settings), terms, strict=True)
                    loss = torch.stack([weight * term for weight, term in pairs]).sum()
                self.gradient += torch.autograd.grad(loss, params)[0]
                self.head[:, span] = head.detach()
                sums.append(torch.stack(terms).detach())
                self.beat()
            return torch.stack(sums).sum(0)

        return compute


class FusedGradients(Gradients):
    """Each thread sums the gradients of its chunks, and the threads' sums are added at the end."""

    name = "fused"

    def __init__(
        self,
        model: Model,
        settings: LossSettings,
        batch_size: int,
        beat: Callable[[], None],
        network: Network,
    ) -> None:
        super().__init__(model, settings, batch_size, beat)
        layout, device, self._network = model.layout, network.device, network
        kernel = kernels.LossGradient(layout.action_size, layout.model.continuous_tanh_scale)
        self._kernel = load(
            kernels.compiled(kernel, CUDA if self.head.is_cuda else host_cpu()), device
        )
        self._constants = torch.tensor(kernels.loss_constants(settings)).to(device)
        self._d_head = sample_rows(len(self.head), batch_size, device)
        self._parts = sample_rows(layout.action_size + len(Terms._fields), batch_size, device)
        others = range(network.threads.count - 1)
        self._sums = [self.gradient, *(torch.zeros_like(self.gradient) for _ in others)]
        # bfloat16 is too coarse to add in, so each chunk's gradient is added to a float32 sum.
        self._latest = [total.to(network.gradient_dtype) for total in self._sums]
        self._matrices = [network.matrices(flat) for flat in self._latest]

    def retune(self, settings: LossSettings) -> None:
        super().retune(settings)
        self._constants.copy_(torch.tensor(kernels.loss_constants(settings)))

    def bind(self, x: Tensor, table: Tensor) -> Compute:
        network, layout = self._network, self.model.layout
        shared = self._constants, layout.log_std(self.model.params), self.old_log_std
        parts = self._parts[:, : len(x)]

        def steps(thread: int, span: slice) -> list[Step]:
            inputs, head, d_head = (
                x[span, : network.depths[0]],
                self.head[:, span],
                self._d_head[:, span],
            )
            total, latest = self._sums[thread], self._latest[thread]
            in_place = latest is total
            return [
                *network.forward_steps(thread, inputs, head.T),
                self._kernel.bind(*shared, head, table[:, span], d_head, self._parts[:, span]),
                *network.backward_steps(thread, inputs, d_head.T, self._matrices[thread], in_place),
                *([] if in_place else [functools.partial(total.add_, latest)]),
            ]

        descend = network.bind_chunks(len(x), steps)
        sums_in_use = self._sums[: -(-len(x) // network.chunk)]

        def compute() -> Tensor:
            network.refresh()
            for total in sums_in_use:
                total.zero_()
            descend(self.beat)
            for total in sums_in_use[1:]:
                self.gradient += total
            sums = parts.sum(1)
            layout.log_std(self.gradient).copy_(sums[: layout.action_size])
            return sums[layout.action_size :]

        return compute


def random_minibatch(model: Model, size: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Seeded samples near the model's policy, of which some are clipped and some are not."""
    layout, generator = model.layout, torch.Generator().manual_seed(0)
    x = input_matrix(size, layout.obs_size, dtype, torch.device("cpu"))
    x[:, : layout.obs_size] = torch.randn(size, layout.obs_size, generator=generator)
    params = model.params.cpu()
    head = forward(layout, params, x[:, : layout.obs_size].float())
    table = torch.randn(table_rows(layout.action_size), size, generator=generator)
    samples, log_std = split(table), bounded(layout.log_std(params))
    mean = means(head[:-1], layout.model.continuous_tanh_scale)
    samples.actions.mul_(log_std.exp()).add_(mean)
    samples.old_means.mul_(0.1 * log_std.exp()).add_(mean)
    samples.old_log_prob.copy_(log_prob(samples.actions, samples.old_means, log_std))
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
    network: Network,
) -> Gradients:
    """The fused path if it agrees with autograd on this machine, else autograd."""
    plain = Gradients(model, settings, batch_size, beat)
    try:
        fused = FusedGradients(model, settings, batch_size, beat, network)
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
