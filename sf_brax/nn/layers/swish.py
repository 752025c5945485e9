"""Swish, or SiLU, is `x * sigmoid(x)` (Ramachandran, Zoph and Le, arXiv 1710.05941)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sf_brax.kernel.elementary import quick_exp_parts
from sf_brax.kernel.graph import Node
from sf_brax.nn.layers.activation import Activation

if TYPE_CHECKING:
    from torch import Tensor


def _sigmoid(x: Node) -> Node:
    scale, rest = quick_exp_parts((-x).clip(-87.0, 87.0))
    return 1 / (scale * rest + (scale + 1))


class Swish(Activation):
    def form(self, x: Tensor) -> Tensor:
        from torch.nn.functional import silu

        return silu(x)

    def value(self, x: Node) -> Node:
        return x * _sigmoid(x)

    def slope(self, x: Node, y: Node) -> Node:
        return y + _sigmoid(x) * (1 - y)
