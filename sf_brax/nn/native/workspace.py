"""The native backend's workspace makes every step a call of generated code."""

import torch
from torch import Tensor

from sf_brax.kernel.native import Step
from sf_brax.nn.kernels import ELEMENTS
from sf_brax.nn.layers.layer import Layer, padded
from sf_brax.nn.layers.recurrent import Cell
from sf_brax.nn.native.calls import Generated, call, strides
from sf_brax.nn.native.layer_norm import NormBackward, NormForward
from sf_brax.nn.native.product import Finish
from sf_brax.nn.native.products import Bands, Products
from sf_brax.nn.native.recurrent import Unrolled
from sf_brax.nn.recurrence import Memory
from sf_brax.nn.workspace import Values, WeightCopies, Workspace


class NativeWorkspace(Workspace):
    """A layer's output is overwritten by its gradient."""

    def __init__(
        self, params: Tensor, copies: WeightCopies[Bands], products: Products, chunk: int
    ) -> None:
        self.name, self.weights, self.copies = products.name, params, copies
        self._products, self._element, self._chunk = products, ELEMENTS[products.dtype], chunk
        self._outputs: dict[Layer | Cell, Tensor] = {}
        self._scales: dict[Layer, Tensor] = {}  # a layer norm's, of each sample
        self._unrolled: dict[Cell, Unrolled] = {}

    def output_of(self, layer: Layer | Cell, rows: int, depth: int) -> Values:
        activation, size = layer.activation, layer.outputs
        keeps_slopes = activation is not None and activation.needs_input
        if layer not in self._outputs:
            # Rows a power of two apart would fall in the same cache sets.
            shape = 1 + keeps_slopes, self._chunk, padded(size + 1) | 16
            dtype = self._products.dtype if activation else torch.float32
            self._outputs[layer] = torch.zeros(shape, dtype=dtype)
            self._outputs[layer][0, :, size].fill_(1)
        memory = self._outputs[layer][:, :rows]
        values, slopes = memory[0, :, :size], memory[1, :, :size] if keeps_slopes else None
        return Values(values, memory[0, :, :depth], values, activation, slopes)

    def _by_weights(
        self, a: Tensor, weights: Tensor, out: Tensor, finish: Finish, slopes: int = 0
    ) -> list[Step]:
        packed = self.copies.of(weights, self._products.packed)
        return [*self._products.multiply(a, packed, out, finish, slopes)]

    def _multiply(self, a: Tensor, weights: Tensor, out: Values, finish: Finish) -> list[Step]:
        finish = finish if out.activation else "store"
        return self._by_weights(a, weights, out.values, finish, out.slope_offset)

    def multiply(self, a: Tensor, weights: Tensor, out: Values) -> list[Step]:
        return self._multiply(a, weights, out, "activate")

    def multiply_back(self, gradient: Tensor, weights: Tensor, x: Values) -> list[Step]:
        return self._multiply(gradient, weights, x, "slope")

    def add_product(self, a: Tensor, b: Tensor, sums: Tensor) -> list[Step]:
        return [*self._products.multiply(a, b, sums, "add")]

    def _on_rows(
        self, routine: Generated, layer: Layer, x: Tensor, y: Tensor, *others: Tensor | int
    ) -> list[Step]:
        scales = self._scales.setdefault(layer, torch.zeros(padded(self._chunk) + 16))
        sizes = strides(x)[0], strides(y)[0], *x.shape
        return [call(routine, self._products.target, x, y, scales, *others, *sizes)]

    def normalise(self, layer: Layer, x: Values, out: Values) -> list[Step]:
        assert layer.activation
        routine, weights = NormForward(self._element, layer.activation), layer.named(self.weights)
        gain, bias = weights.values()
        return self._on_rows(routine, layer, x.values, out.values, gain, bias, out.slope_offset)

    def normalise_back(
        self, layer: Layer, x: Values, out: Values, sums: Tensor | None
    ) -> list[Step]:
        assert out.gradient is not None
        gain, _ = layer.named(self.weights).values()
        totals = (0, 0) if sums is None else layer.named(sums).values()
        routine = NormBackward(self._element, learns=sums is not None)
        return self._on_rows(routine, layer, x.values, out.gradient, gain, *totals)

    def unroll(
        self, cell: Cell, x: Values, out: Values, memory: Memory, advance: bool
    ) -> list[Step]:
        if cell not in self._unrolled:
            target = self._products.target
            self._unrolled[cell] = Unrolled(cell, self._chunk, self._by_weights, target)
        return self._unrolled[cell].forward(self.weights, x.values, out.values, memory, advance)

    def unroll_back(
        self, cell: Cell, x: Values, out: Values, memory: Memory, sums: Tensor
    ) -> list[Step]:
        assert out.gradient is not None
        unrolled, rows = self._unrolled[cell], len(x.values)
        steps = unrolled.backward(self.weights, out.gradient, memory, sums)
        (of_input, *_), totals = cell.named(self.weights).values(), [*cell.named(sums).values()]
        steps += self.add_product(unrolled.of_input[:rows].T, x.values, totals[0])
        steps += self.add_product(
            unrolled.of_state[:rows].T, unrolled.last_output[:rows], totals[1]
        )
        if x.gradient is not None:
            steps += self.multiply_back(unrolled.of_input[:rows], of_input, x)
        return steps
