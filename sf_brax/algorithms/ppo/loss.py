"""This is APPO's loss in plain torch, which the fused gradients are checked against.

This is decoupled PPO (Hilton, Cobbe and Schulman, arXiv 2110.00641). The ratio is clipped, and the
KL divergence measured, against the *proximal* policy: the one at the start of the update. Each
sample is weighted by that policy's importance ratio over the policy that acted. With no lag the
two are the same, and this is Sample Factory's loss.
"""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from sf_brax.config.learning import LossSettings
from sf_brax.nn.distributions import distribution_of, squashed
from sf_brax.nn.layout import Layout

MIN_RATIO, MAX_RATIO = 0.05, 20.0
Row = TypeVar("Row")
Rows = TypeVar("Rows")


class Samples(NamedTuple, Generic[Rows, Row]):
    """These are the rows of the table of samples, which is `[actions + policy + 6, sample]`."""

    actions: Rows
    old_outputs: Rows  # the proximal policy's rows of the head, squashed
    old_log_prob: Row
    importance: Row
    old_value: Row
    returns: Row
    advantage: Row
    weight: Row  # 1 / (valid samples in the minibatch), or 0


def table_rows(action_size: int, policy_size: int) -> int:
    return action_size + policy_size + 6


def split(table: Tensor, action_size: int) -> Samples[Tensor, Tensor]:
    return Samples(table[:action_size], table[action_size:-6], *table[-6:])


class Terms(NamedTuple):
    """The terms are weighted sums over the samples, without their coefficients."""

    policy: Tensor
    value: Tensor
    kl: Tensor
    entropy: Tensor


def loss_terms(
    layout: Layout,
    head: Tensor,
    log_std: Tensor,
    old_log_std: Tensor,
    table: Tensor,
    settings: LossSettings,
) -> Terms:
    """`head` is `[policy + 1, sample]`; the log standard deviations are the raw parameters."""
    samples, value = split(table, layout.action_size), head[-1]
    policy = distribution_of(layout, squashed(layout, head), log_std)
    change = policy.log_prob(samples.actions) - samples.old_log_prob
    ratio = change.clamp(max=20).exp().clamp(MIN_RATIO, MAX_RATIO)
    bound = 1 + settings.ppo_clip_ratio
    gain = torch.min(ratio * samples.advantage, ratio.clamp(1 / bound, bound) * samples.advantage)
    step = (value - samples.old_value).clamp(-settings.ppo_clip_value, settings.ppo_clip_value)
    error = torch.max(
        (value - samples.returns).square(), (samples.old_value + step - samples.returns).square()
    )
    divergence = policy.kl(distribution_of(layout, samples.old_outputs, old_log_std))
    each = (-samples.importance * gain, error, divergence, policy.entropy())
    return Terms(*((samples.weight * term).sum() for term in each))


def coefficients(settings: LossSettings) -> Sequence[float]:
    """The loss is the sum of the `Terms` times these."""
    return (
        1.0,
        settings.value_loss_coeff,
        settings.kl_loss_coeff,
        -settings.exploration_loss_coeff,
    )
