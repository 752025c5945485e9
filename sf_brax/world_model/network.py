"""The world model: an encoder, latent dynamics, and heads for reward, value and action."""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from sf_brax.world_model.dataset import Windows
from sf_brax.world_model.settings import ShapeSettings

_CLIP = 10.0  # standard deviations


class Predictions(NamedTuple):
    """Each window's predicted steps, from its first history and its actions, in the env's units."""

    latent: Tensor  # [window, step, latent]
    reward: Tensor  # [window, step]
    value: Tensor
    action: Tensor  # [window, step, action]


class Scale(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("std", torch.ones(shape))

    def fit(self, x: Tensor) -> None:
        """Fit the scale to `[window, step, ...]`. What never varies is left at its scale."""
        std = x.std((0, 1), correction=0)
        self.mean.copy_(x.mean((0, 1)))
        self.std.copy_(torch.where(std > 1e-6, std, 1))

    def standardised(self, x: Tensor) -> Tensor:
        return ((x - self.mean) / self.std).clamp(-_CLIP, _CLIP)

    def restored(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.mean, x, self.std)


def _mlp(*sizes: int) -> nn.Sequential:
    layers = [x for pair in itertools.pairwise(sizes) for x in (nn.Linear(*pair), nn.SiLU())]
    return nn.Sequential(*layers[:-1])


def _on_sphere(z: Tensor) -> Tensor:
    """Latents have a fixed norm, so their loss cannot be lowered by shrinking them."""
    return functional.layer_norm(z, z.shape[-1:])


class WorldModel(nn.Module):
    def __init__(self, shape: ShapeSettings, obs_size: int, action_size: int) -> None:
        super().__init__()
        self.history = shape.history
        latent, wide, narrow = shape.latent_size, shape.hidden_size, shape.hidden_size // 2
        self.obs_scale, self.action_scale = Scale(obs_size), Scale(action_size)
        self.reward_scale, self.value_scale = Scale(), Scale()
        self.encoder = _mlp(shape.history * obs_size, wide, wide, latent)
        self.dynamics = _mlp(latent + 2 * action_size, wide, wide, latent)
        self.reward_head = _mlp(latent + 2 * action_size, narrow, 1)
        self.value_head = _mlp(latent, narrow, narrow, 1)
        self.action_head = _mlp(latent, narrow, narrow, action_size)

    def fit_scales(self, windows: Windows) -> None:
        self.obs_scale.fit(windows.obs)
        self.action_scale.fit(windows.action)
        self.reward_scale.fit(windows.reward)
        self.value_scale.fit(windows.best_value)

    def _with_action(self, z: Tensor, action: Tensor) -> Tensor:
        """Motors saturate at ±1, and the cost of control does not."""
        return torch.cat([z, action.clamp(-1, 1), self.action_scale.standardised(action)], -1)

    def encode(self, obs: Tensor) -> Tensor:
        """Encode observations `[..., history, obs]`, oldest first."""
        return _on_sphere(self.encoder(self.obs_scale.standardised(obs).flatten(-2)))

    def advance(self, z: Tensor, action: Tensor) -> Tensor:
        return _on_sphere(z + self.dynamics(self._with_action(z, action)))

    def reward(self, z: Tensor, action: Tensor) -> Tensor:
        return self.reward_scale.restored(self.reward_head(self._with_action(z, action))[..., 0])

    def value(self, z: Tensor) -> Tensor:
        return self.value_scale.restored(self.value_head(z)[..., 0])

    def action(self, z: Tensor) -> Tensor:
        return self.action_scale.restored(self.action_head(z))

    def predict(self, windows: Windows) -> Predictions:
        latents = [self.encode(windows.obs[:, : self.history])]
        for action in windows.action[:, :-1].unbind(1):
            latents.append(self.advance(latents[-1], action))
        z = torch.stack(latents, 1)
        return Predictions(z, self.reward(z, windows.action), self.value(z), self.action(z))

    @torch.no_grad()
    def later_latents(self, windows: Windows) -> Tensor:
        """Encode the steps after the first, as `[window, horizon, latent]`."""
        return self.encode(windows.obs[:, 1:].unfold(1, self.history, 1).transpose(-1, -2))


def on_device(windows: Windows, device: torch.device) -> Windows:
    return Windows(*(torch.as_tensor(x).to(device) for x in windows))
