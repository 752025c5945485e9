"""The summaries' scalars stay tensors until all are read at once."""

from collections.abc import Mapping

import torch
from torch import Tensor


def spread(x: Tensor, mean: str, prefix: str) -> dict[str, Tensor]:
    return {mean: x.mean(), f"{prefix}_min": x.min(), f"{prefix}_max": x.max()}


def as_floats(scalars: Mapping[str, Tensor]) -> dict[str, float]:
    values = torch.stack([value.double() for value in scalars.values()]).tolist()
    return dict(zip(scalars, values, strict=True))
