"""The deterministic policy as one torch module, from the env's observations to its actions."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from sf_brax.config.env_settings import EnvSettings
from sf_brax.envs.shape import CLAMP, ActionMap
from sf_brax.nn.distributions import squashed
from sf_brax.nn.forward import Forward
from sf_brax.nn.model import Model
from sf_brax.nn.normaliser import CLIP
from sf_brax.nn.recurrence import Memory


def env_actions(env: EnvSettings) -> Callable[[Tensor], Tensor]:
    """Return the map from continuous outputs, `[batch, action]`, to what the env's step gets."""
    gains = torch.tensor(env.action_gain)

    def mapped(outputs: Tensor) -> Tensor:
        actions = outputs.clamp(-1, 1) if env.clamp_actions else outputs
        return actions * gains if env.action_gain else actions

    return mapped


class Deployed(nn.Module):
    """A policy on `[batch, size]` tensors. A recurrent one also takes and gives a state."""

    def __init__(self, model: Model, env: EnvSettings, action_map: ActionMap | None) -> None:
        super().__init__()
        self._layout, self._env, self._env_actions = model.layout, env, env_actions(env)
        self._map = {k: torch.tensor(x) for k, x in vars(action_map).items()} if action_map else {}
        self._tower, self._forward = model.layout.towers[0], Forward(model.layout, model.params)
        self._shift, self._scale = model.input_transform()[:, self._tower.rows]

    def _normalised(self, obs: Tensor) -> Tensor:
        x = obs.clamp(-CLAMP, CLAMP) if self._env.clamp_rew_obs else obs
        x = x.sub(self._shift).mul(self._scale)
        return x.clamp(-CLIP, CLIP) if self._layout.model.normalize_input else x

    def _choices(self, logits: Tensor) -> Tensor:
        ends = np.cumsum(self._layout.choices).tolist()
        spans = zip([0, *ends], ends, strict=False)
        picks = torch.cat([logits[:, a:b].argmax(1, keepdim=True) for a, b in spans], 1)
        return picks + self._map["shift"].long() if self._map else picks

    def _means(self, outputs: Tensor) -> Tensor:
        x = outputs[:, : self._layout.action_size]
        x = x.tanh() if self._layout.model.tanh_actions else x
        x = self._env_actions(x)
        if not self._map:
            return x
        scale, shift, low, high = (self._map[k].float() for k in ("scale", "shift", "low", "high"))
        return torch.min(torch.max(x * scale + shift, low), high)

    def forward(self, obs: Tensor, state: Tensor | None = None) -> tuple[Tensor, ...]:
        memory = None if state is None else Memory(state.T)
        output = self._forward.tower(self._tower, self._normalised(obs), memory)
        outputs = squashed(self._layout, output.head).T
        actions = self._choices(outputs) if self._layout.choices else self._means(outputs)
        return (actions,) if output.state is None else (actions, output.state.T)
