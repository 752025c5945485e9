"""What a layer's steps are made of: a chunk's buffers, and the matmuls of one thread."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import Tensor

from sf_brax.kernel.native import Step
from sf_brax.nn.layers.activation import Activation
from sf_brax.nn.layers.layer import Layer

if TYPE_CHECKING:
    from sf_brax.nn.native.bench import NativeBench


@dataclass(frozen=True)
class Values:
    """What lies between two layers, for one chunk. Each tensor is `[sample, column]`."""

    values: Tensor
    wide: Tensor  # the same, then a column of ones for the next bias, then maybe zeros
    gradient: Tensor | None = None  # of the loss, before the activation
    activation: Activation | None = None  # that `values` have been through
    saved: Tensor | None = None  # what its slope comes from, if `values` are not enough

    @property
    def slope_offset(self) -> int:
        """In bytes, from a value to what is saved of it."""
        return 0 if self.saved is None else self.saved.data_ptr() - self.values.data_ptr()


class Bench(ABC):
    weights: Tensor  # laid out like the parameters, and as fresh as the network's last `refresh`

    @property
    def code(self) -> NativeBench | None:
        """Itself, if it runs generated code. Then every step must be such code."""
        return None

    @abstractmethod
    def output_of(self, layer: Layer, rows: int, depth: int) -> Values:
        """The same memory at every call. `depth` is the number of columns in `wide`."""

    @abstractmethod
    def multiply(self, a: Tensor, weights: Tensor, out: Values) -> list[Step]:
        """Sets `out.values` to the activation of `a @ weights`."""

    @abstractmethod
    def multiply_back(self, gradient: Tensor, weights: Tensor, x: Values) -> list[Step]:
        """Sets `x.gradient` to `gradient @ weights`, times the slope of its activation."""

    @abstractmethod
    def add_product(self, a: Tensor, b: Tensor, sums: Tensor) -> list[Step]:
        """Adds `a @ b` to sums in float32, and replaces any others by it."""

    def forward_by_form(self, layer: Layer, x: Values, out: Values) -> list[Step]:
        raise NotImplementedError(f"{type(layer).__name__} has no steps in generated code")

    def backward_by_form(self, layer: Layer, x: Values, out: Values, sums: Tensor) -> list[Step]:
        raise NotImplementedError(f"{type(layer).__name__} has no steps in generated code")
