"""SOAP (Vyas et al., arXiv 2409.11321) is Adam in the eigenbasis of each layer's gradients.

A robot's observations are strongly correlated, and so are its actions. Plain Adam's steps then go
mostly along a few directions.
"""

import functools
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from sf_brax.config.learning import OptimiserSettings
from sf_brax.kernel.native import Step
from sf_brax.nn.backend.interface import Backend, Factors, Mix
from sf_brax.nn.layers.linear import Linear
from sf_brax.nn.layout import ParameterLayout
from sf_brax.nn.optimiser import Adam
from sf_brax.nn.soap_blocks import Blocks
from sf_brax.nn.soap_renewal import Bases, Renewal, fastest_renewal

MAX_SIDE = 1025  # a wider layer keeps plain Adam: the cost grows with the cube
STEPS_PER_BASIS = 40  # at least: bases change only between updates
EARLY_STEPS = 100  # in which the gradients change too fast for late bases


@dataclass
class Schedule:
    """The host counts for itself, so that it never asks the device, and no timing has a say."""

    steps: int = 0  # that were tried
    renewed: int = 0  # the steps before the latest renewal began
    updates_left: int = 0  # before its bases take over

    def is_due(self) -> bool:
        """Renewals are more frequent at the start."""
        return self.steps >= min(self.renewed + STEPS_PER_BASIS, 2 * self.renewed + 1)


class Soap(Adam):
    """SOAP's moments are packed, and in the bases. What is not a dense layer has plain Adam."""

    def __init__(
        self,
        layout: ParameterLayout,
        params: Tensor,
        gradient: Tensor,
        settings: OptimiserSettings,
        backend: Backend,
        tie: Mix | None = None,
    ) -> None:
        dense = [x for tower in layout.towers for x in tower.layers if isinstance(x, Linear)]
        fitting = [x for x in dense if max(x.inputs + 1, x.outputs) <= MAX_SIDE]
        self._blocks = blocks = Blocks(fitting, len(params), together=backend.fuses)
        # The gradient's batches come twice, turned and as they were, around its other numbers.
        both = params.new_zeros(blocks.size + blocks.batches_size)
        turned, incoming = both[: blocks.size], both[blocks.batches_size :]
        change, halfway = params.new_zeros(blocks.size), params.new_zeros(blocks.batches_size)
        super().__init__(layout, change, turned, settings, backend)
        self._weights, self.gradient, self._backend = params, gradient, backend
        self._bases, self._covariances = (params.new_zeros(blocks.squares_size) for _ in range(2))
        self._forget()
        self._outer = torch.zeros_like(self._covariances)  # this step's products of its gradients
        self._square_bases = blocks.square_batches(self._bases)
        self._turn_in, self._turn_out = self._products(both[blocks.size :], turned, change, halfway)
        into = [
            torch.stack([blocks.packed(row) for row in rows]).roll(-blocks.batches_size, 1)
            for rows in tie or Mix.identity(len(params), params.device)
        ]
        self._pack = backend.mix(gradient, Mix(*into), incoming)
        self._clip = self._kernel.bind_clip(incoming)
        back = (blocks.unpacked(x[0])[None] for x in Mix.identity(blocks.size, params.device))
        self._add_change = backend.mix(change, Mix(*back), params, adds=True)

    def _products(self, *vectors: Tensor) -> tuple[Step, Step]:
        """One step turns the gradient into the bases. The other turns Adam's change back out."""
        outers = self._blocks.square_batches(self._outer)
        into: list[list[Factors]] = []
        back: list[list[Factors]] = []
        for (left, right), outer, gradient, turned, change, halfway in zip(
            self._square_bases, outers, *map(self._blocks.batches, vectors), strict=True
        ):
            into.append([(left.mT, gradient, halfway), (halfway, right, turned)])
            back.append([(left, change, halfway), (halfway, right.mT, change)])
            back.append([(gradient, gradient.mT, outer[0]), (gradient.mT, gradient, outer[1])])
        return self._backend.multiply(into), self._backend.multiply(back)

    def _forget(self) -> None:
        self._covariances.zero_()
        self._bases.zero_()
        for basis in self.layer_bases():
            basis.diagonal().fill_(1)
        self._schedule = Schedule()
        self._coming: Bases | None = None

    def layer_bases(self) -> list[Tensor]:
        return self._blocks.by_layer(self._bases)

    def tensors(self) -> list[Tensor]:
        return [*super().tensors(), self._bases, self._covariances]

    @functools.cached_property
    def _renewal(self) -> Renewal:
        return fastest_renewal(self._backend)

    def prepare(self, steps: int) -> None:
        schedule = self._schedule
        if self._coming:
            schedule.updates_left -= 1
            self._adopt_due_bases()
        if not self._coming and schedule.is_due():
            self._coming = self._renewal.start(self._covariances, self._blocks.by_layer)
            schedule.renewed = schedule.steps
            is_early = schedule.steps < EARLY_STEPS
            schedule.updates_left = 0 if is_early else self._renewal.updates_late
            self._adopt_due_bases()
        schedule.steps += steps

    def _adopt_due_bases(self) -> None:
        if self._coming and not self._schedule.updates_left:
            new = self._coming().to(self._bases.device, non_blocking=True)
            pairs = zip(*map(self._blocks.square_batches, (self._bases, new)), strict=True)
            turns = [(old[0].mT @ now[0], old[1].mT @ now[1]) for old, now in pairs]
            self._turn(turns, self.first_moment, self.second_moment)
            self._bases.copy_(new)
            self._coming = None

    def _turn(self, turns: list[tuple[Tensor, Tensor]], *moments: Tensor) -> None:
        """The second moment is carried over as if its entries were uncorrelated."""
        batches = map(self._blocks.batches, moments)
        for (left, right), first, second in zip(turns, *batches, strict=True):
            torch.bmm(left.mT @ first, right, out=first)
            torch.bmm(left.mT.square() @ second, right.square(), out=second)

    def _is_only_a_move(self) -> bool:
        return False

    def step(self, rate: Tensor, allowed: Tensor) -> tuple[Tensor, Tensor]:
        self._pack()
        self._turn_in()
        self._params.zero_()  # so that Adam leaves its step there
        outcome = self._kernel.step(rate, allowed)
        self._clip()
        self._turn_out()
        self._covariances.lerp_(self._outer, 1 - self.settings.adam_beta2)
        self._add_change()
        self._bound_deviations(self._weights)
        return outcome

    def _plain_moments(self) -> tuple[Tensor, Tensor]:
        first, second = self.first_moment.clone(), self.second_moment.clone()
        self._turn([(left.mT, right.mT) for left, right in self._square_bases], first, second)
        return self._blocks.unpacked(first), self._blocks.unpacked(second)

    def _set_moments(self, first: Tensor, second: Tensor) -> None:
        super()._set_moments(self._blocks.packed(first), self._blocks.packed(second))

    def _squares(self) -> list[Tensor]:
        """Returns each layer's two bases, and then its two covariances."""
        bases, covariances = self.layer_bases(), self._blocks.by_layer(self._covariances)
        layers = (slice(k, k + 2) for k in range(0, len(bases), 2))
        return [square for layer in layers for square in (*bases[layer], *covariances[layer])]

    def own_state(self) -> dict[str, Any]:
        """The state is the same for any packing. It waits for the bases that are on their way."""
        moments = map(self._blocks.unpacked, (self.first_moment, self.second_moment))
        renewed = torch.tensor(float(self._schedule.renewed))
        coming = self._blocks.by_layer(self._coming()) if self._coming else []
        return {
            "soap": [*moments, self.steps, self.rate, renewed, *self._squares()],
            "soap_renewal": {"schedule": asdict(self._schedule), "bases": coming},
        }

    def load_state_dict(self, saved: Mapping[str, Any], own: Mapping[str, Any]) -> None:
        """A checkpoint of plain Adam's has its moments in the first bases."""
        super().load_state_dict(saved, own)
        self._forget()
        self._schedule.steps = self._schedule.renewed = int(self.steps)
        if "soap" in own:
            first, second, _, _, renewed, *squares = own["soap"]
            self._set_moments(first, second)
            self._schedule.renewed = int(renewed)
            for square, stored in zip(self._squares(), squares, strict=True):
                square.copy_(stored)
        if renewal := own.get("soap_renewal"):
            self._schedule = Schedule(**renewal["schedule"])
            if self._schedule.updates_left:
                coming = torch.zeros(self._blocks.squares_size)
                for basis, stored in zip(
                    self._blocks.by_layer(coming), renewal["bases"], strict=True
                ):
                    basis.copy_(stored)
                self._coming = lambda: coming
