"""The critics are Q networks in one flat vector, and a target follows them."""

import torch

from sf_brax.nn.layout import Layout, ParameterLayout
from sf_brax.nn.model import draw_weights
from sf_brax.nn.tower import Tower


class Critics(ParameterLayout):
    """Each critic reads the action, and then the privileged observations or else the actor's."""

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
