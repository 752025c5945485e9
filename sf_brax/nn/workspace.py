"""A layer's steps are made from a workspace: one thread's buffers and products."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from torch import Tensor

from sf_brax.kernel.native import Step
from sf_brax.nn.layers.activation import Activation
from sf_brax.nn.layers.layer import Layer
from sf_brax.nn.layers.recurrent import Cell
from sf_brax.nn.recurrence import Memory

Copy = TypeVar("Copy")


@dataclass(frozen=True)
class Values:
    """Values lie between two layers, for one chunk. Each tensor is `[sample, column]`."""

    values: Tensor
    wide: Tensor  # the same, then a column of ones for the next bias, then maybe zeros
    gradient: Tensor | None = None  # of the loss, before the activation
    activation: Activation | None = None  # that `values` have been through
    saved: Tensor | None = None  # what its slope comes from, if `values` are not enough

    @property
    def slope_offset(self) -> int:
        """Returns the bytes from a value to what is saved of it."""
        return 0 if self.saved is None else self.saved.data_ptr() - self.values.data_ptr()


class WeightCopies(Generic[Copy]):
    """A network's threads share these copies of its weights, in the form that products read."""

    def __init__(self) -> None:
        self.steps: list[Step] = []  # they bring the copies up to date
        self._made: dict[object, Copy] = {}

    def of(self, view: Tensor, make: Callable[[Tensor], tuple[Copy, Sequence[Step]]]) -> Copy:
        key = view.storage_offset(), view.shape, view.stride()
        if key not in self._made:
            copy, steps = make(view)
            for step in steps:
                step()
            self.steps.extend(steps)
            self._made[key] = copy
        return self._made[key]


class Workspace(ABC):
    name: str  # of its products, for the log
    weights: Tensor  # laid out like the parameters, and as fresh as the network's last `refresh`
    copies: WeightCopies[Any]

    def operand(self, x: Tensor) -> tuple[Tensor, list[Step]]:
        """Returns `x` in a format that the products can read, and the steps that convert it."""
        return x, []

    @abstractmethod
    def output_of(self, layer: Layer | Cell, rows: int, depth: int) -> Values:
        """Returns the same memory at every call. `depth` is the number of columns in `wide`."""

    @abstractmethod
    def multiply(self, a: Tensor, weights: Tensor, out: Values) -> list[Step]:
        """The steps set `out.values` to the activation of `a @ weights`."""

    @abstractmethod
    def multiply_back(self, gradient: Tensor, weights: Tensor, x: Values) -> list[Step]:
        """The steps set `x.gradient` to `gradient @ weights`, times the slope of its activation."""

    @abstractmethod
    def add_product(self, a: Tensor, b: Tensor, sums: Tensor) -> list[Step]:
        """The steps add `a @ b` to `sums`, or replace them, as their backend's `summed` expects."""

    @abstractmethod
    def normalise(self, layer: Layer, x: Values, out: Values) -> list[Step]:
        """Returns a `LayerNorm`'s forward steps."""

    @abstractmethod
    def normalise_back(
        self, layer: Layer, x: Values, out: Values, sums: Tensor | None
    ) -> list[Step]:
        """Returns a `LayerNorm`'s backward steps."""

    def unroll(
        self, cell: Cell, x: Values, out: Values, memory: Memory, advance: bool
    ) -> list[Step]:
        """Returns a cell's forward steps over whole sequences, if the backend `unrolls`."""
        raise NotImplementedError

    def unroll_back(
        self, cell: Cell, x: Values, out: Values, memory: Memory, sums: Tensor
    ) -> list[Step]:
        """Returns its backward steps, as `Layer.backward_steps` does."""
        raise NotImplementedError
