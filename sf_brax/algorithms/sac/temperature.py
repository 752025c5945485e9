"""The entropy's weight, which is learnt so that the entropy meets its target."""

import dataclasses
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from sf_brax.config.learning import OptimiserSettings
from sf_brax.kernel.emit import Module
from sf_brax.kernel.native import Step
from sf_brax.kernel.target import Target, host_cpu
from sf_brax.nn.layers.layer import padded
from sf_brax.nn.native.calls import call
from sf_brax.nn.native.crew import Crew
from sf_brax.nn.native.routine import Routine
from sf_brax.nn.optimiser import Adam
from sf_brax.nn.tower import Tower


@dataclass(frozen=True)
class _EntropyGap:
    """`run(log_probs, wanted, gap, samples)`."""

    def module(self, target: Target) -> Module:
        code = Routine(target, target.width)
        total = code.total_of("%log_probs", "%samples")
        terms = code.mean(total, "%samples"), code.read_one("%wanted")
        code.write_one("%gap", code.compute(lambda mean, wanted: -mean - wanted, *terms))
        return code.module(["log_probs", "wanted", "gap"], ["samples"])


class Temperature:
    """Adam moves its logarithm, by the entropy's distance from the target."""

    def __init__(
        self, initial: float, settings: OptimiserSettings, device: torch.device, crew: Crew | None
    ) -> None:
        self.towers: list[Tower] = []
        self.params = torch.full((padded(1),), math.log(initial), device=device)
        unclipped = dataclasses.replace(settings, max_grad_norm=0.0)
        self.optimiser = Adam(self, self.params, torch.zeros_like(self.params), unclipped, crew)
        self.log, self._crew = self.params[:1], crew

    def bind_slope(self, log_probs: Tensor, wanted_entropy: float) -> Step:
        slope = self.optimiser.slope[:1]
        if not self._crew:
            return lambda: slope.copy_(-wanted_entropy - log_probs.mean())
        wanted = torch.full((1,), wanted_entropy)
        return call(_EntropyGap(), host_cpu(), log_probs, wanted, slope, len(log_probs))

    def named(self, flat: Tensor) -> dict[str, Tensor]:
        return {"log_temperature": flat[:1]}

    def log_std(self, flat: Tensor) -> Tensor:
        return flat[:0]
