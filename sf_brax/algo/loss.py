"""APPO's loss in plain torch: the definition that the fused gradients are checked against.

This is decoupled PPO (Hilton, Cobbe and Schulman, arXiv 2110.00641). The ratio is clipped, and the
KL divergence measured, against the *proximal* policy: the one at the start of the update. Each
sample is weighted by that policy's importance ratio over the policy that acted. With no lag the
two are the same, and this is Sample Factory's loss.
"""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from sf_brax.algo import gaussian
from sf_brax.config.settings import LossSettings

MIN_RATIO, MAX_RATIO = 0.05, 20.0
Row = TypeVar("Row")
Rows = TypeVar("Rows")


class Samples(NamedTuple, Generic[Rows, Row]):
    """The rows of the table of samples, which is `[2 * actions + 6, sample]`."""

    actions: Rows
    old_means: Rows
    old_log_prob: Row
    importance: Row
    old_value: Row
    returns: Row
    advantage: Row
    weight: Row  # 1 / (valid samples in the minibatch), or 0


def table_rows(action_size: int) -> int:
    return 2 * action_size + 6


def split(table: Tensor) -> Samples[Tensor, Tensor]:
    actions = (len(table) - 6) // 2
    return Samples(table[:actions], table[actions:-6], *table[-6:])


class Terms(NamedTuple):
    """Weighted sums over the samples, without their coefficients."""

    policy: Tensor
    value: Tensor
    kl: Tensor
    entropy: Tensor


def loss_terms(
    head: Tensor,
    log_std: Tensor,
    old_log_std: Tensor,
    table: Tensor,
    settings: LossSettings,
    tanh_scale: float,
) -> Terms:
    """`head` is `[actions + 1, sample]`; the log standard deviations are the raw parameters."""
    samples = split(table)
    mean, value = gaussian.means(head[:-1], tanh_scale), head[-1]
    log_std, old_log_std = gaussian.bounded(log_std), gaussian.bounded(old_log_std)
    change = gaussian.log_prob(samples.actions, mean, log_std) - samples.old_log_prob
    ratio = change.clamp(max=20).exp().clamp(MIN_RATIO, MAX_RATIO)
    bound = 1 + settings.ppo_clip_ratio
    gain = torch.min(ratio * samples.advantage, ratio.clamp(1 / bound, bound) * samples.advantage)
    step = (value - samples.old_value).clamp(-settings.ppo_clip_value, settings.ppo_clip_value)
    error = torch.max(
        (value - samples.returns).square(), (samples.old_value + step - samples.returns).square()
    )
    divergence = gaussian.kl(mean, log_std, samples.old_means, old_log_std)
    each = (-samples.importance * gain, error, divergence, gaussian.entropy(log_std))
    return Terms(*((samples.weight * term).sum() for term in each))


def coefficients(settings: LossSettings) -> Sequence[float]:
    """The loss is the sum of the `Terms` times these."""
    return (
        1.0,
        settings.value_loss_coeff,
        settings.kl_loss_coeff,
        -settings.exploration_loss_coeff,
    )
