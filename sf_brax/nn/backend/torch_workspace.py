"""The torch backend's workspace multiplies by `torch.mm`."""

import functools
from dataclasses import dataclass, field

import torch
from torch import Tensor

from sf_brax.kernel.native import Step
from sf_brax.nn.backend.activations import Activations
from sf_brax.nn.layers.layer import Layer
from sf_brax.nn.layers.layer_norm import EPSILON
from sf_brax.nn.layers.recurrent import Cell
from sf_brax.nn.network import input_matrix
from sf_brax.nn.workspace import Values, WeightCopies, Workspace


def _dense_copy(view: Tensor) -> tuple[Tensor, list[Step]]:
    copy = view.new_empty(view.shape)
    return copy, [functools.partial(copy.copy_, view)]


@dataclass(frozen=True)
class _Hidden(Values):
    activate: list[Step] = field(default_factory=list)
    scale_gradient: list[Step] = field(default_factory=list)


def _activate(out: Values) -> list[Step]:
    return out.activate if isinstance(out, _Hidden) else []


def _scale_gradient(x: Values) -> list[Step]:
    return x.scale_gradient if isinstance(x, _Hidden) else []


class TorchWorkspace(Workspace):
    name = "torch's matmuls"

    def __init__(
        self, weights: Tensor, copies: WeightCopies[Tensor], activations: Activations
    ) -> None:
        self.weights, self.copies, self._activations = weights, copies, activations
        self._outputs: dict[tuple[Layer | Cell, int], Values] = {}

    @staticmethod
    def matmul(a: Tensor, b: Tensor, out: Tensor) -> Step:
        """The step sets `out` to `a @ b`."""
        return (
            (lambda: torch.mm(a, b, out=out)) if out.dtype == a.dtype else lambda: out.copy_(a @ b)
        )

    def _deposit(self, slope: Tensor, sums: Tensor) -> None:
        sums.add_(slope) if sums.dtype == torch.float32 else sums.copy_(slope)

    def operand(self, x: Tensor) -> tuple[Tensor, list[Step]]:
        if x.dtype == self.weights.dtype:
            return x, []
        rounded = torch.empty_like(x, dtype=self.weights.dtype)
        return rounded, [functools.partial(rounded.copy_, x)]

    def output_of(self, layer: Layer | Cell, rows: int, depth: int) -> Values:
        if (layer, rows) not in self._outputs:
            self._outputs[layer, rows] = self._hidden(layer, rows, depth)
        return self._outputs[layer, rows]

    def _hidden(self, layer: Layer | Cell, rows: int, depth: int) -> Values:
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
        return [self.matmul(a, weights, out.values), *_activate(out)]

    def multiply_back(self, gradient: Tensor, weights: Tensor, x: Values) -> list[Step]:
        assert x.gradient is not None
        # On a CPU, BLAS is faster with a transposed copy than with a transposed view.
        if not weights.is_cuda and weights.stride(1) != 1:
            weights = self.copies.of(weights, _dense_copy)
        return [self.matmul(gradient, weights, x.gradient), *_scale_gradient(x)]

    def add_product(self, a: Tensor, b: Tensor, sums: Tensor) -> list[Step]:
        if sums.dtype != torch.float32:
            return [self.matmul(a, b, sums)]
        return [lambda: sums.addmm_(a, b) if a.dtype == sums.dtype else sums.add_(a @ b)]

    def normalise(self, layer: Layer, x: Values, out: Values) -> list[Step]:
        form = layer.form(layer.named(self.weights))
        return [lambda: out.values.copy_(form(x.values)), *_activate(out)]

    def normalise_back(
        self, layer: Layer, x: Values, out: Values, sums: Tensor | None
    ) -> list[Step]:
        """The step avoids autograd, whose own threads would take part in a CUDA graph's capture."""
        aten, size, weights = torch.ops.aten, [layer.outputs], layer.named(self.weights).values()
        totals = () if sums is None else layer.named(sums).values()

        def backward() -> None:
            _, *moments = aten.native_layer_norm(x.values, size, *weights, EPSILON)
            d_x, *slopes = aten.native_layer_norm_backward(
                out.gradient, x.values, size, *moments, *weights, [True] * 3
            )
            for total, slope in zip(totals, slopes, strict=False):
                self._deposit(slope, total)
            assert x.gradient is not None
            x.gradient.copy_(d_x)

        return [backward]


class DirectWorkspace(TorchWorkspace):
    """A minibatch is one chunk here, so its gradient replaces the sums, and nothing clears them.

    From bfloat16, the heads and the gradient come straight in float32, and are never rounded.
    """

    @staticmethod
    def matmul(a: Tensor, b: Tensor, out: Tensor) -> Step:
        if out.dtype == a.dtype:
            return lambda: torch.mm(a, b, out=out)
        if out.is_cuda:
            return lambda: torch.mm(a, b, out.dtype, out=out)
        return lambda: torch.mm(a.float(), b.float(), out=out)  # torch has it only for CUDA

    def _deposit(self, slope: Tensor, sums: Tensor) -> None:
        sums.copy_(slope)

    def add_product(self, a: Tensor, b: Tensor, sums: Tensor) -> list[Step]:
        return [self.matmul(a, b, sums)]
