"""SOAP (Vyas et al., arXiv 2409.11321) is Adam in the eigenbasis of each layer's gradients.

A robot's observations are strongly correlated, and so are its actions. Plain Adam's steps then go
mostly along a few directions.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from sf_brax.config.learning import OptimiserSettings
from sf_brax.nn.backend.interface import Backend
from sf_brax.nn.layers.linear import Linear
from sf_brax.nn.layout import ParameterLayout
from sf_brax.nn.optimiser import Adam

MAX_SIDE = 1025  # a wider layer keeps plain Adam: the cost grows with the cube
STEPS_PER_BASIS = 40  # at least: bases change only between updates


class Basis:
    """A basis belongs to one dense layer, whose bias is the last row of its matrix."""

    def __init__(self, layer: Linear, device: torch.device) -> None:
        self._layer = layer
        sides = layer.inputs + 1, layer.outputs
        self.vectors = [torch.eye(side, device=device) for side in sides]
        self.covariances = [torch.zeros_like(x) for x in self.vectors]

    def matrix(self, flat: Tensor) -> Tensor:
        return self._layer.matrix(flat)[: self._layer.inputs + 1]

    def forget(self) -> None:
        for vectors, covariance in zip(self.vectors, self.covariances, strict=True):
            vectors.zero_().diagonal().fill_(1)
            covariance.zero_()

    def note(self, gradient: Tensor, decay: float) -> None:
        left, right = self.covariances
        left.addmm_(gradient, gradient.T, beta=decay, alpha=1 - decay)
        right.addmm_(gradient.T, gradient, beta=decay, alpha=1 - decay)

    def renew(self, first_moment: Tensor, second_moment: Tensor) -> None:
        turns = []
        for vectors, covariance in zip(self.vectors, self.covariances, strict=True):
            scaled = covariance / covariance.trace().clamp(min=1e-30)
            scaled.diagonal().add_(1e-9)  # LAPACK may not converge on many exact zeros
            new = torch.linalg.eigh(scaled).eigenvectors
            turns.append(vectors.T @ new)
            vectors.copy_(new)
        _turn(turns, self.matrix(first_moment), self.matrix(second_moment))


def _turn(turns: Sequence[Tensor], first: Tensor, second: Tensor) -> None:
    """The second moment is carried over as if its entries were uncorrelated."""
    left, right = turns
    first.copy_(left.T @ first @ right)
    second.copy_(left.T.square() @ second @ right.square())


class Soap(Adam):
    """SOAP's moments are in the bases. What is not a dense layer has plain Adam."""

    def __init__(
        self,
        layout: ParameterLayout,
        params: Tensor,
        gradient: Tensor,
        settings: OptimiserSettings,
        backend: Backend,
    ) -> None:
        change, turned = torch.zeros_like(params), torch.zeros_like(params)
        super().__init__(layout, change, turned, settings, backend)
        self._weights, self.slope = params, gradient
        dense = [x for tower in layout.towers for x in tower.layers if isinstance(x, Linear)]
        fitting = [x for x in dense if max(x.inputs + 1, x.outputs) <= MAX_SIDE]
        self._bases = [Basis(layer, params.device) for layer in fitting]
        self._clipped, self._renewed = torch.zeros_like(params), params.new_zeros(())
        flats = gradient, self.gradient, self._clipped, self._params
        self._views = [[basis.matrix(flat) for flat in flats] for basis in self._bases]

    def tensors(self) -> list[Tensor]:
        bases = [x for basis in self._bases for x in (*basis.vectors, *basis.covariances)]
        return [*super().tensors(), self._renewed, *bases]

    def prepare(self) -> None:
        steps, last = float(self.steps), float(self._renewed)
        if steps >= min(last + STEPS_PER_BASIS, 2 * last + 1):  # more often at the start
            for basis in self._bases:
                basis.renew(self.first_moment, self.second_moment)
            self._renewed.fill_(steps)

    def _is_only_a_move(self) -> bool:
        return False

    def step(self, rate: Tensor, allowed: Tensor) -> tuple[Tensor, Tensor]:
        self.gradient.copy_(self.slope)
        for basis, (slope, turned, _, _) in zip(self._bases, self._views, strict=True):
            turned.copy_(basis.vectors[0].T @ slope @ basis.vectors[1])
        self._params.zero_()  # so that Adam leaves its step there
        norm, taken = self._kernel.step(rate, allowed)
        bound = self.settings.max_grad_norm or torch.inf
        scale = torch.where(taken, (bound / (norm + 1e-6)).clamp(max=1), 0)
        torch.mul(self.slope, scale, out=self._clipped).nan_to_num_(0)
        for basis, (_, _, clipped, change) in zip(self._bases, self._views, strict=True):
            basis.note(clipped, self.settings.adam_beta2)
            change.copy_(basis.vectors[0] @ change @ basis.vectors[1].T)
        self._bound_deviations(self._weights.add_(self._params))
        return norm, taken

    def _plain_moments(self) -> tuple[Tensor, Tensor]:
        first, second = self.first_moment.clone(), self.second_moment.clone()
        for basis in self._bases:
            _turn([x.T for x in basis.vectors], basis.matrix(first), basis.matrix(second))
        return first, second

    def own_state(self) -> dict[str, Any]:
        return {"soap": self.tensors()}

    def load_state_dict(self, saved: Mapping[str, Any], own: Mapping[str, Any]) -> None:
        """A checkpoint of plain Adam's has its moments in the first bases."""
        super().load_state_dict(saved, own)
        self._renewed.copy_(self.steps)
        for basis in self._bases:
            basis.forget()
        for tensor, stored in zip(self.tensors(), own.get("soap", ()), strict=False):
            if tensor is not self.rate:
                tensor.copy_(stored)
