"""The entropy's weight, which is learnt so that the entropy meets its target."""

import dataclasses
import math

import torch
from torch import Tensor

from sf_brax.config.learning import OptimiserSettings
from sf_brax.nn.layers.layer import padded
from sf_brax.nn.native.crew import Crew
from sf_brax.nn.optimiser import Adam
from sf_brax.nn.tower import Tower


class Temperature:
    """Adam moves its logarithm, by the entropy's distance from the target."""

    def __init__(
        self, initial: float, settings: OptimiserSettings, device: torch.device, crew: Crew | None
    ) -> None:
        self.towers: list[Tower] = []
        self.params = torch.full((padded(1),), math.log(initial), device=device)
        unclipped = dataclasses.replace(settings, max_grad_norm=0.0)
        self.optimiser = Adam(self, self.params, torch.zeros_like(self.params), unclipped, crew)
        self.log, self.slope = self.params[:1], self.optimiser.gradient[:1]

    def named(self, flat: Tensor) -> dict[str, Tensor]:
        return {"log_temperature": flat[:1]}

    def log_std(self, flat: Tensor) -> Tensor:
        return flat[:0]
