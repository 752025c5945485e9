"""This activation is the hyperbolic tangent."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sf_brax.kernel.graph import Node
from sf_brax.nn.layers.activation import Activation

if TYPE_CHECKING:
    from torch import Tensor


class Tanh(Activation):
    scales_by_output = True

    def form(self, x: Tensor) -> Tensor:
        return x.tanh()

    def value(self, x: Node) -> Node:
        return x.call("tanh")

    def slope(self, x: Node, y: Node) -> Node:
        return 1 - y * y

    def apply_(self, x: Tensor) -> None:
        x.tanh_()

    def scale_(self, saved: Tensor, gradient: Tensor) -> None:
        from torch import ops

        ops.aten.tanh_backward.grad_input(gradient, saved, grad_input=gradient)
