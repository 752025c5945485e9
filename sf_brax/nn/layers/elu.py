"""ELU is the exponential linear unit (Clevert, Unterthiner and Hochreiter, arXiv 1511.07289)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sf_brax.kernel.elementary import quick_exp_parts
from sf_brax.kernel.graph import Node
from sf_brax.nn.layers.activation import Activation

if TYPE_CHECKING:
    from torch import Tensor


class Elu(Activation):
    keeps_one = scales_by_output = True

    def form(self, x: Tensor) -> Tensor:
        from torch.nn.functional import elu

        return elu(x)

    def value(self, x: Node) -> Node:
        scale, rest = quick_exp_parts(x.call("max", -87.0))
        return (x > 0).where(x, scale * rest + (scale - 1))

    def slope(self, x: Node, y: Node) -> Node:
        return y.call("min", 0) + 1

    def apply_(self, x: Tensor) -> None:
        from torch.nn.functional import elu_

        elu_(x)

    def scale_(self, saved: Tensor, gradient: Tensor) -> None:
        from torch import ops

        ops.aten.elu_backward.grad_input(gradient, 1, 1, 1, True, saved, grad_input=gradient)
