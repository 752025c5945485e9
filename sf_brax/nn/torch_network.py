"""A network on torch's matmuls: for a GPU, and for a machine without LLVM."""

import functools
from dataclasses import dataclass, field

import torch
from torch import Tensor

from sf_brax.hardware.threads import Threads
from sf_brax.kernel.native import Step
from sf_brax.nn.activations import Activations, fastest_activations
from sf_brax.nn.bench import Bench, Values
from sf_brax.nn.layers.layer import Layer
from sf_brax.nn.network import Network, input_matrix
from sf_brax.nn.tower import Tower

_CHUNK_FLOATS = 128 * 1024  # of activations; with their gradients, about a core's L2 cache
_MIN_CHUNK, _MAX_CHUNK = 256, 1024


def _matmul(a: Tensor, b: Tensor, out: Tensor, accumulate: bool = False) -> Step:
    """A call that sets `out` to `a @ b`, or adds that to it."""
    if out.dtype != a.dtype:
        return lambda: out.add_(a @ b) if accumulate else out.copy_(a @ b)
    return (lambda: out.addmm_(a, b)) if accumulate else lambda: torch.mm(a, b, out=out)


@dataclass(frozen=True)
class _Hidden(Values):
    activate: list[Step] = field(default_factory=list)
    scale_gradient: list[Step] = field(default_factory=list)


def _activate(out: Values) -> list[Step]:
    return out.activate if isinstance(out, _Hidden) else []


def _scale_gradient(x: Values) -> list[Step]:
    return x.scale_gradient if isinstance(x, _Hidden) else []


class TorchBench(Bench):
    def __init__(self, weights: Tensor, activations: Activations) -> None:
        self.weights, self._activations = weights, activations
        self._outputs: dict[tuple[Layer, int], Values] = {}
        self.copies: dict[int, tuple[Tensor, Tensor]] = {}  # each with the view that it is of

    def output_of(self, layer: Layer, rows: int, depth: int) -> Values:
        if (layer, rows) not in self._outputs:
            self._outputs[layer, rows] = self._hidden(layer, rows, depth)
        return self._outputs[layer, rows]

    def _hidden(self, layer: Layer, rows: int, depth: int) -> Values:
        size, activation = layer.outputs, layer.activation
        whole = saved = input_matrix(rows, size, self.weights.dtype, self.weights.device)
        gradient = torch.zeros_like(whole)
        hidden = _Hidden(whole[:, :size], whole[:, :depth], gradient[:, :size], activation)
        if activation:
            if not activation.scales_by_output:
                saved = torch.zeros_like(whole)
                hidden.activate.append(functools.partial(saved.copy_, whole))
            hidden.activate.append(self._activations.forward(whole))
            if not activation.keeps_one:
                hidden.activate.append(functools.partial(whole[:, size].fill_, 1))
            hidden.scale_gradient.append(self._activations.backward(saved, gradient))
        return hidden

    def multiply(self, a: Tensor, weights: Tensor, out: Values) -> list[Step]:
        return [_matmul(a, weights, out.values), *_activate(out)]

    def multiply_back(self, gradient: Tensor, weights: Tensor, x: Values) -> list[Step]:
        assert x.gradient is not None
        # On a CPU, BLAS is faster with a transposed copy than with a transposed view.
        if not weights.is_cuda and weights.stride(1) != 1:
            copy = weights.clone(memory_format=torch.contiguous_format)
            weights, _ = self.copies.setdefault(int(weights.storage_offset()), (copy, weights))
        return [_matmul(gradient, weights, x.gradient), *_scale_gradient(x)]

    def add_product(self, a: Tensor, b: Tensor, sums: Tensor) -> list[Step]:
        return [_matmul(a, b, sums, accumulate=sums.dtype == torch.float32)]

    def forward_by_form(self, layer: Layer, x: Values, out: Values) -> list[Step]:
        form = layer.form(layer.named(self.weights))
        return [lambda: out.values.copy_(form(x.values)), *_activate(out)]

    def backward_by_form(self, layer: Layer, x: Values, out: Values, sums: Tensor) -> list[Step]:
        """The layer runs once more, under autograd."""
        weights = {k: v.detach().requires_grad_() for k, v in layer.named(self.weights).items()}
        form, totals = layer.form(weights), list(layer.named(sums).values())
        keep = Tensor.add_ if sums.dtype == torch.float32 else Tensor.copy_

        def backward() -> None:
            with torch.enable_grad():
                leaf = x.values.detach().requires_grad_()
                d_x, *slopes = torch.autograd.grad(
                    form(leaf), [leaf, *weights.values()], out.gradient
                )
            for total, slope in zip(totals, slopes, strict=True):
                keep(total, slope)
            if x.gradient is not None:
                x.gradient.copy_(d_x)

        return [backward, *_scale_gradient(x)]


class TorchNetwork(Network):
    benches: list[TorchBench]

    def __init__(
        self, tower: Tower, params: Tensor, dtype: torch.dtype, threads: Threads, rows: int
    ) -> None:
        """`rows` is the most that one pass will take."""
        # Tensor cores want whole tiles, and a CPU wants no wasted arithmetic.
        super().__init__(tower, dtype, params.device, threads, 16 if params.is_cuda else 1)
        self._params, self.gradient_dtype = params, dtype
        self._weights = params if dtype == params.dtype else params.to(dtype)
        width = sum(layer.outputs for layer in tower.layers)
        cached = min(max(_CHUNK_FLOATS // width // 128 * 128, _MIN_CHUNK), _MAX_CHUNK)
        self.chunk = rows if params.is_cuda else min(rows, cached * 4 // dtype.itemsize)
        activations = fastest_activations(tower.activation, dtype, self.device)
        self.benches = [TorchBench(self._weights, activations) for _ in range(threads.count)]
        for bench in self.benches:
            bench.copies = self.benches[0].copies

    def _take_step(self, x: Tensor, order: Tensor, rows: Tensor) -> Step:
        return lambda: torch.index_select(x, 0, order, out=rows)

    def refresh(self) -> None:
        if self._weights is not self._params:
            self._weights.copy_(self._params)
        for copy, view in self.benches[0].copies.values():
            copy.copy_(view)

    def backward_steps(self, thread: int, x: Tensor, d_head: Tensor, sums: Tensor) -> list[Step]:
        if d_head.dtype == self.dtype:
            return super().backward_steps(thread, x, d_head, sums)
        rounded = torch.empty_like(d_head, dtype=self.dtype)
        steps = super().backward_steps(thread, x, rounded, sums)
        return [functools.partial(rounded.copy_, d_head), *steps]
