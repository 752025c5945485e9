"""One thread's part of a network in generated code."""

import torch
from torch import Tensor

from sf_brax.kernel.native import NativeCall, Step, chain
from sf_brax.kernel.target import Target
from sf_brax.nn.bench import Bench, Values
from sf_brax.nn.layers.layer import Layer, padded
from sf_brax.nn.native.calls import ELEMENTS, Generated, call, strides
from sf_brax.nn.native.products import Bands, Products


class PackedWeights:
    """Copies of views of the parameters, as a product reads them. All threads share them."""

    def __init__(self, products: Products) -> None:
        self._products = products
        self._bands: dict[object, Bands] = {}
        self.calls: list[NativeCall] = []
        self.refresh: Step = lambda: None

    def of(self, view: Tensor) -> Bands:
        key = view.data_ptr(), view.shape, view.stride()
        if key not in self._bands:
            self._bands[key], calls = self._products.packed(view)
            self.calls += calls
            self.refresh = chain(self.calls)
            self.refresh()
        return self._bands[key]


class NativeBench(Bench):
    """A layer's output is overwritten by its gradient."""

    def __init__(
        self, params: Tensor, products: Products, packed: PackedWeights, chunk: int, target: Target
    ) -> None:
        self.weights, self._products, self._packed = params, products, packed
        self.element, self._chunk, self._target = ELEMENTS[products.dtype], chunk, target
        self._outputs: dict[Layer, Tensor] = {}
        self._per_sample: dict[Layer, Tensor] = {}

    @property
    def code(self) -> "NativeBench":
        return self

    def output_of(self, layer: Layer, rows: int, depth: int) -> Values:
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

    def per_sample(self, layer: Layer) -> Tensor:
        """One float for each sample of a chunk, for a layer to keep from one pass to the other."""
        return self._per_sample.setdefault(layer, torch.zeros(padded(self._chunk) + 16))

    def on_rows(self, routine: Generated, x: Tensor, y: Tensor, *others: Tensor | int) -> Step:
        """A call of a `Routine.row_module`."""
        return call(routine, self._target, x, y, *others, strides(x)[0], strides(y)[0], *x.shape)

    def multiply(self, a: Tensor, weights: Tensor, out: Values) -> list[Step]:
        operands = a, self._packed.of(weights), out.values
        if not out.activation:
            return [*self._products.multiply(*operands)]
        return [*self._products.multiply(*operands, "activate", out.slope_offset)]

    def multiply_back(self, gradient: Tensor, weights: Tensor, x: Values) -> list[Step]:
        operands = gradient, self._packed.of(weights), x.values
        if not x.activation:
            return [*self._products.multiply(*operands)]
        return [*self._products.multiply(*operands, "slope", x.slope_offset)]

    def add_product(self, a: Tensor, b: Tensor, sums: Tensor) -> list[Step]:
        return [*self._products.multiply(a, b, sums, "add")]
