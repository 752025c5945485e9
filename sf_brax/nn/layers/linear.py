"""`Linear` is a dense layer.

Its bias is one more row of its matrix, and its input has a column of ones, so it is one matmul
forwards, and the gradients of its weights and its bias are one matmul backwards.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from sf_brax.kernel.native import Step
from sf_brax.nn.layers.layer import Layer, Shapes, padded

if TYPE_CHECKING:
    from torch import Tensor

    from sf_brax.nn.layers.layer import Form, Weights
    from sf_brax.nn.workspace import Values, Workspace


class Linear(Layer):
    has_steps = True

    def shapes(self) -> Shapes:
        weight = self.outputs, self.inputs
        return {f"{self.name}.weight": weight, f"{self.name}.bias": weight[:1]}

    @property
    def end(self) -> int:
        return self.offset + padded(self.inputs + 1) * padded(self.outputs)

    def matrix(self, flat: Tensor) -> Tensor:
        """Returns `[padded(inputs + 1), outputs]`: the weights, the bias, then rows of zeros."""
        return flat[self.offset : self.end].view(padded(self.inputs + 1), -1)[:, : self.outputs]

    def named(self, flat: Tensor) -> Weights:
        matrix = self.matrix(flat)
        return dict(zip(self.shapes(), (matrix[: self.inputs].T, matrix[self.inputs]), strict=True))

    def form(self, weights: Weights) -> Form:
        from torch.nn.functional import linear

        weight, bias = (weights[name] for name in self.shapes())
        return lambda x: linear(x, weight, bias)

    def forward_steps(self, workspace: Workspace, x: Values, out: Values) -> list[Step]:
        return workspace.multiply(x.wide, self.matrix(workspace.weights)[: x.wide.shape[1]], out)

    def backward_steps(
        self, workspace: Workspace, x: Values, out: Values, sums: Tensor | None
    ) -> list[Step]:
        assert out.gradient is not None
        steps, depth = [], x.wide.shape[1]
        if sums is not None:
            steps += workspace.add_product(x.wide.T, out.gradient, self.matrix(sums)[:depth])
        if x.gradient is not None:  # it may have only the first of the inputs
            transposed = self.matrix(workspace.weights)[: x.values.shape[1]].T
            steps += workspace.multiply_back(out.gradient, transposed, x)
        return steps


class Head(Linear):
    """A head is a tower's narrow last layer. BLAS is several times faster on its transpose."""

    def matrix(self, flat: Tensor) -> Tensor:
        return flat[self.offset : self.end].view(-1, padded(self.inputs + 1))[: self.outputs].T

    def form(self, weights: Weights) -> Form:
        weight, bias = (weights[name] for name in self.shapes())
        return lambda x: bias[:, None].addmm(weight, x.T).T
