"""The Q networks: where their parameters lie, and the target that follows them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sf_brax.nn.layout import Layout
from sf_brax.nn.model import draw_weights
from sf_brax.nn.optimiser import ParameterLayout
from sf_brax.nn.tower import Tower


def weights_of(towers: Sequence[Tower], flat: Tensor) -> dict[str, Tensor]:
    layers = (layer for tower in towers for layer in tower.layers)
    return {name: view for layer in layers for name, view in layer.named(flat).items()}


class Critics(ParameterLayout):
    """Each reads the action, and then the privileged observations or else the actor's."""

    def __init__(
        self, policy: Layout, count: int, device: torch.device, rng: torch.Generator
    ) -> None:
        model, seen = policy.model, policy.privileged_size or policy.obs_size
        inputs = slice(0, policy.action_size + seen)
        widths = model.critic_mlp_layers or model.encoder_mlp_layers
        self.towers: list[Tower] = []
        for k in range(count):
            after: Tower | int = self.towers[-1] if k else 0
            self.towers.append(Tower(model, f"q{k}_", widths, inputs, 0, slice(k, k + 1), after))
        params = torch.zeros(self.towers[-1].end)
        draw_weights(self, params, rng)
        self.params, self.target = params.to(device), params.to(device, copy=True)

    def named(self, flat: Tensor) -> dict[str, Tensor]:
        return weights_of(self.towers, flat)
