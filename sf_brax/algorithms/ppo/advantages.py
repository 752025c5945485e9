"""This module estimates advantages.

It has GAE (Schulman et al., arXiv 1506.02438) and V-trace (Espeholt et al., arXiv 1802.01561).
"""

import torch
from torch import Tensor

from sf_brax.nn.ranks import Moments


def gae(
    rewards: Tensor, values: Tensor, dones: Tensor, valid: Tensor, gamma: float, decay: float
) -> Tensor:
    """Returns advantages `[time, agent]`. `values` has one more step; the two masks are 0 or 1.

    An invalid step has no advantage and passes none back, so the step before it bootstraps from
    the value of the last sound observation.
    """
    if not rewards.shape == dones.shape == valid.shape == values[1:].shape:
        raise ValueError(f"rewards are {rewards.shape}, so values cannot be {values.shape}")
    discounts = gamma * (1 - dones)
    advantages = (torch.addcmul(rewards, discounts, values[1:]) - values[:-1]) * valid
    carried = discounts * decay * valid
    for t in reversed(range(len(rewards) - 1)):
        advantages[t].addcmul_(carried[t], advantages[t + 1])
    return advantages


def vtrace(
    rewards: Tensor,
    values: Tensor,
    dones: Tensor,
    valid: Tensor,
    gamma: float,
    rhos: Tensor,
    traces: Tensor,
) -> tuple[Tensor, Tensor]:
    """Returns advantages and the critic's targets, `[time, agent]`, for the same tensors as `gae`.

    `rhos` and `traces` are the truncated importance ratios, the paper's rho and c. The advantages
    are `r + gamma * v' - V`, which the policy's loss weights by `rhos`.
    """
    if not rewards.shape == dones.shape == valid.shape == rhos.shape == values[1:].shape:
        raise ValueError(f"rewards are {rewards.shape}, so values cannot be {values.shape}")
    discounts = gamma * (1 - dones) * valid
    errors = (torch.addcmul(rewards, discounts, values[1:]) - values[:-1]) * valid
    gains, carried = rhos * errors, discounts * traces  # gains become v - V
    for t in reversed(range(len(rewards) - 1)):
        gains[t].addcmul_(carried[t], gains[t + 1])
    errors[:-1].addcmul_(discounts[:-1], gains[1:])
    return errors, values[:-1] + gains


def standardise(advantages: Tensor, valid: Tensor, moments: Moments) -> tuple[Tensor, Tensor]:
    """Returns standardised advantages and weights that average over valids, `[minibatch, sample]`.

    `moments` are those of each minibatch's valid advantages, on all ranks.
    """
    mean, var, count = moments
    return (advantages - mean) / var.sqrt().clamp(min=1e-7), valid / count.clamp(min=1)
