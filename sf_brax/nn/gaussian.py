"""The diagonal Gaussian. Tensors are `[action, sample]`; `log_std` may be `[action, 1]`."""

import math

import torch
from torch import Tensor

MAX_LOG_STD = math.log(1e4)
HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


def bounded(log_std: Tensor) -> Tensor:
    """The learned parameter, `[action]`, as the `log_std` that the other functions take."""
    return log_std.clamp(-MAX_LOG_STD, MAX_LOG_STD)[:, None]


def means(raw: Tensor, tanh_scale: float) -> Tensor:
    return tanh_scale * torch.tanh(raw / tanh_scale) if tanh_scale else raw


def log_prob(actions: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    z = (actions - mean) * torch.exp(-log_std)
    return -0.5 * z.square().sum(0) - (log_std + HALF_LOG_2PI).sum(0)


def entropy(log_std: Tensor) -> Tensor:
    return (log_std + HALF_LOG_2PI + 0.5).sum(0)


def kl(mean: Tensor, log_std: Tensor, old_mean: Tensor, old_log_std: Tensor) -> Tensor:
    """KL(new || old) for each sample."""
    shift = (mean - old_mean) * torch.exp(-old_log_std)
    growth = log_std - old_log_std
    return 0.5 * shift.square().sum(0) + (0.5 * torch.expm1(2 * growth) - growth).sum(0)
