"""The summaries' scalars stay tensors until all are read at once."""

from collections.abc import Mapping

import torch
from torch import Tensor

from sf_brax.config.settings import Config

_SATURATED = 0.95  # of a tanh's range, where its slope is down to a tenth


def spread(x: Tensor, mean: str, prefix: str) -> dict[str, Tensor]:
    return {mean: x.mean(), f"{prefix}_min": x.min(), f"{prefix}_max": x.max()}


def saturation(actions: Tensor, config: Config) -> dict[str, Tensor]:
    """Returns the shares of `[action, sample]` at the tanh's bound, or else beyond [-1, 1]."""
    model = config.model
    scale = 1.0 if model.tanh_actions else model.continuous_tanh_scale * (not model.adaptive_stddev)
    bound = _SATURATED * scale or 1.0
    bound = min(bound, 1.0) if config.env.clamp_actions else bound
    sides = torch.stack([actions < -bound, actions > bound]).float().mean(2)  # [side, action]
    return {
        "actions_at_clamp": sides.sum(0).mean(),
        "actions_at_clamp_max": sides.sum(0).max(),
        "actions_held_max": sides.max(),
    }


def as_floats(scalars: Mapping[str, Tensor]) -> dict[str, float]:
    values = torch.stack([value.double() for value in scalars.values()]).tolist()
    return dict(zip(scalars, values, strict=True))
