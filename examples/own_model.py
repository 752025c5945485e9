"""An encoder and a loss term of your own. Either works without the other.

    python -m sf_brax.train --env walker2d --custom_encoder examples/own_model.py:Residual \\
        --extra_loss examples/own_model.py:smoothness
"""

import torch
from torch import nn


class Residual(nn.Module):
    """From normalised observations, `[batch, obs_size]`, to features, `[batch, 64]`."""

    def __init__(self, obs_size):
        super().__init__()
        self.embed = nn.Linear(obs_size, 64)
        self.block = nn.Sequential(
            nn.LayerNorm(64), nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 64)
        )
        self.norm = nn.LayerNorm(64)

    def forward(self, obs):
        x = self.embed(obs)
        return self.norm(x + self.block(x))


def smoothness(batch):
    """Keeps a little noise in the sensors from changing the actions."""
    noisy = batch.obs + 0.1 * torch.randn_like(batch.obs)
    return (batch.policy(noisy) - batch.outputs).square().sum(1)
