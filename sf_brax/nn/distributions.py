"""A head describes one of these distributions of actions. Tensors are `[row, sample]`."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from sf_brax.nn import gaussian
from sf_brax.nn.layout import Layout


@dataclass(frozen=True)
class Gaussian:
    mean: Tensor
    log_std: Tensor  # has one column if all samples share it

    def log_prob(self, actions: Tensor) -> Tensor:
        z = (actions - self.mean) * torch.exp(-self.log_std)
        return -0.5 * z.square().sum(0) - (self.log_std + gaussian.HALF_LOG_2PI).sum(0)

    def entropy(self) -> Tensor:
        return (self.log_std + gaussian.HALF_LOG_2PI + 0.5).sum(0)

    def kl(self, old: Distribution) -> Tensor:
        assert isinstance(old, Gaussian)
        shift, growth = (self.mean - old.mean) * torch.exp(-old.log_std), self.log_std - old.log_std
        return 0.5 * shift.square().sum(0) + (0.5 * torch.expm1(2 * growth) - growth).sum(0)

    def sample(self, noise: Tensor) -> Tensor:
        """Returns actions made from standard normal noise, `[action, sample]`."""
        return torch.addcmul(self.mean, noise, self.log_std.exp())

    def mode(self) -> Tensor:
        return self.mean


@dataclass(frozen=True)
class TanhGaussian:
    """This is a Gaussian's tanh. Its density is asked by the noise, since tanh rounds to 1."""

    inner: Gaussian

    def sample(self, noise: Tensor) -> Tensor:
        return self.inner.sample(noise).tanh()

    def log_prob_of_noise(self, noise: Tensor) -> Tensor:
        size = self.inner.sample(noise).abs()
        log_slope = 2 * (math.log(2) - size - torch.exp(-2 * size).log1p())
        log_scale = self.inner.log_std + gaussian.HALF_LOG_2PI + log_slope
        return -(0.5 * noise.square() + log_scale).sum(0)


@dataclass(frozen=True)
class Categorical:
    """This distribution makes an independent choice for each row of an action."""

    log_probs: tuple[Tensor, ...]  # each `[choice, sample]`

    def log_prob(self, actions: Tensor) -> Tensor:
        pairs = zip(self.log_probs, actions.long()[:, None], strict=True)
        return torch.cat([x.gather(0, index.clamp(0, len(x) - 1)) for x, index in pairs]).sum(0)

    def entropy(self) -> Tensor:
        log_probs = torch.cat(self.log_probs)
        return -(log_probs.exp() * log_probs).sum(0)

    def kl(self, old: Distribution) -> Tensor:
        assert isinstance(old, Categorical)
        log_probs = torch.cat(self.log_probs)
        return (log_probs.exp() * (log_probs - torch.cat(old.log_probs))).sum(0)

    def sample(self, noise: Tensor) -> Tensor:
        """Makes standard normal noise uniform, and puts it through the inverse distribution."""
        pairs = zip(self.log_probs, torch.special.ndtr(noise), strict=True)
        return torch.stack([(x[:-1].exp().cumsum(0) < u).sum(0) for x, u in pairs]).float()

    def mode(self) -> Tensor:
        return torch.stack([x.argmax(0) for x in self.log_probs]).float()


Distribution = Gaussian | Categorical


def squashed(layout: Layout, head: Tensor) -> Tensor:
    """Returns the policy's rows of a head. As in Sample Factory, only a plain Gaussian's change."""
    scale = layout.model.continuous_tanh_scale if layout.log_std_size else 0.0
    raw = head[: layout.policy_size]
    return scale * torch.tanh(raw / scale) if scale else raw


def distribution_of(layout: Layout, rows: Tensor, log_std: Tensor) -> Distribution:
    """Returns the distribution before `--tanh_actions`, for `rows` that come from `squashed`."""
    if layout.choices:
        return Categorical(tuple(x.log_softmax(0) for x in torch.split(rows, list(layout.choices))))
    if layout.log_std_size:
        return Gaussian(rows, gaussian.bounded(log_std))
    return adaptive_gaussian(rows)


def adaptive_gaussian(rows: Tensor) -> Gaussian:
    """`rows` are the means, and then the log deviations."""
    mean, log_std = rows.chunk(2)
    return Gaussian(mean, log_std.clamp(-gaussian.MAX_LOG_STD, gaussian.MAX_LOG_STD))
