"""ReLU is the rectifier, `max(x, 0)`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sf_brax.kernel.graph import Node
from sf_brax.nn.layers.activation import Activation

if TYPE_CHECKING:
    from torch import Tensor


class Relu(Activation):
    keeps_one = scales_by_output = has_kink = True

    def form(self, x: Tensor) -> Tensor:
        return x.relu()

    def value(self, x: Node) -> Node:
        return x.call("max", 0)

    def slope(self, x: Node, y: Node) -> Node:
        return (y > 0).where(1.0, 0.0)

    def apply_(self, x: Tensor) -> None:
        x.relu_()

    def scale_(self, saved: Tensor, gradient: Tensor) -> None:
        from torch import ops

        ops.aten.threshold_backward.grad_input(gradient, saved, 0, grad_input=gradient)
