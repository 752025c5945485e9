"""Layer normalisation (Ba, Kiros and Hinton, arXiv 1607.06450) has a gain and a bias here."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sf_brax.kernel.native import Step
from sf_brax.nn.layers.layer import Layer, Shapes

if TYPE_CHECKING:
    from torch import Generator, Tensor

    from sf_brax.nn.layers.layer import Form, Weights
    from sf_brax.nn.workspace import Values, Workspace

EPSILON = 1e-5  # torch's


class LayerNorm(Layer):
    has_steps = True

    def shapes(self) -> Shapes:
        return {f"{self.name}.weight": (self.outputs,), f"{self.name}.bias": (self.outputs,)}

    def initialise(self, flat: Tensor, rng: Generator) -> bool:
        self.named(flat)[f"{self.name}.weight"].fill_(1)
        return True

    def form(self, weights: Weights) -> Form:
        from torch.nn.functional import layer_norm

        gain, bias = (weights[name] for name in self.shapes())
        return lambda x: layer_norm(x, (self.outputs,), gain, bias, EPSILON)

    def forward_steps(self, workspace: Workspace, x: Values, out: Values) -> list[Step]:
        return workspace.normalise(self, x, out)

    def backward_steps(
        self, workspace: Workspace, x: Values, out: Values, sums: Tensor | None
    ) -> list[Step]:
        return workspace.normalise_back(self, x, out, sums)
