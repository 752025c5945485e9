"""A layer ends in an activation. On the CPU that is applied before a result is stored."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from sf_brax.kernel.graph import Graph, Node
from sf_brax.kernel.optimise import live_nodes

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Activation(ABC):
    keeps_one: ClassVar[bool] = False  # maps 1 to 1, so a column of ones may go through it
    scales_by_output: ClassVar[bool] = False  # see `scale_`
    has_kink: ClassVar[bool] = False  # its slope jumps at 0, so rounding can switch a unit

    @abstractmethod
    def form(self, x: Tensor) -> Tensor:
        """Returns the activation of `x`. This is its definition, in torch."""

    @abstractmethod
    def value(self, x: Node) -> Node:
        """Returns the activation of `x`, for the kernel compiler."""

    @abstractmethod
    def slope(self, x: Node, y: Node) -> Node:
        """Returns the slope at `x`, where the value is `y`. Using only `y` saves a buffer."""

    @functools.cached_property
    def needs_input(self) -> bool:
        graph = Graph()
        x, y = (graph.load(0, row, "f") for row in range(2))
        return x in live_nodes([self.slope(x, y)])

    def apply_(self, x: Tensor) -> None:
        """Applies the activation in place, where torch does the arithmetic."""
        x.copy_(self.form(x))

    def scale_(self, saved: Tensor, gradient: Tensor) -> None:
        """Scales `gradient` by the slope. `saved` is the input, unless `scales_by_output`."""
        import torch

        with torch.enable_grad():
            x = saved.detach().requires_grad_()
            gradient.copy_(torch.autograd.grad(self.form(x), x, gradient)[0])
