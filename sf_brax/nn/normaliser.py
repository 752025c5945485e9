"""A normaliser keeps running means and variances, as Sample Factory does."""

import torch
from torch import Tensor

from sf_brax.nn.layout import Layout

CLIP = 5.0
_EPSILON = 1e-5


def normalise_obs(
    layout: Layout, transform: Tensor, obs: Tensor, out: Tensor | None = None
) -> Tensor:
    """Apply `Model.input_transform` to observations `[..., obs, agent]`."""
    x = torch.sub(obs, transform[0, :, None], out=out).mul_(transform[1, :, None])
    return x.clamp_(-CLIP, CLIP) if layout.model.normalize_input else x


class Normaliser:
    """Statistics are float64 and change in place, so a CUDA graph may hold them."""

    def __init__(self, size: int, device: torch.device) -> None:
        self.mean = torch.zeros(size, dtype=torch.float64, device=device)
        self.var = torch.ones(size, dtype=torch.float64, device=device)
        self.count = torch.ones(1, dtype=torch.float64, device=device)

    def named(self, prefix: str) -> dict[str, Tensor]:
        names = (f"{prefix}{name}" for name in ("running_mean", "running_var", "count"))
        return dict(zip(names, (self.mean, self.var, self.count), strict=True))

    def merge(self, mean: Tensor, var: Tensor, count: Tensor | int) -> None:
        """Add a batch's moments (Chan, Golub and LeVeque, 1979)."""
        total = self.count + count
        delta = mean - self.mean
        squares = (
            self.var * self.count + var.double() * count + delta**2 * self.count * count / total
        )
        self.mean += delta * count / total
        self.var.copy_(squares / total)
        self.count.copy_(total)

    def std(self) -> Tensor:
        return (self.var.float() + _EPSILON).sqrt()

    def normalise(self, x: Tensor) -> Tensor:
        return ((x - self.mean.float()) / self.std()).clamp(-CLIP, CLIP)

    def denormalise(self, x: Tensor) -> Tensor:
        return x.clamp(-CLIP, CLIP) * self.std() + self.mean.float()


def masked_moments(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the mean, unbiased variance and count along the last axis, where the mask is 1."""
    count = mask.sum(-1, keepdim=True)
    mean = (x * mask).sum(-1, keepdim=True) / count.clamp(min=1)
    var = ((x - mean) * mask).square().sum(-1, keepdim=True) / (count - 1).clamp(min=1)
    return mean, var, count
