"""An update's summaries have Sample Factory's tags, and are computed only when a report is due."""

import torch
from torch import Tensor

from sf_brax.algorithms.ppo.autograd import Gradients
from sf_brax.algorithms.ppo.loss import MAX_RATIO, MIN_RATIO, Terms, coefficients, split
from sf_brax.algorithms.ppo.table import SampleTable
from sf_brax.algorithms.protocol import DiagnosticsBatch
from sf_brax.algorithms.summaries import saturation, spread
from sf_brax.config.settings import Config
from sf_brax.nn.distributions import Gaussian, distribution_of, squashed

_DIAGNOSTIC_STEPS = 4096


def last_minibatch(
    gradients: Gradients, table: Tensor, sums: Tensor, ranks: int, config: Config
) -> dict[str, Tensor]:
    """Returns the last minibatch's summaries. `sums` are its `Terms`, over all ranks."""
    model, head, settings = gradients.model, gradients.head, gradients.settings
    layout = model.layout
    samples = split(table[:, -head.shape[1] :], layout.action_size)
    policy = distribution_of(layout, squashed(layout, head), layout.log_std(model.params))
    old_policy = distribution_of(layout, samples.old_outputs, gradients.old_log_std)
    log_prob = policy.log_prob(samples.actions)
    ratio = (log_prob - samples.old_log_prob).exp().clamp(MIN_RATIO, MAX_RATIO)
    bound, value_delta = 1 + settings.ppo_clip_ratio, (head[-1] - samples.old_value).abs()
    terms = Terms(*sums)
    pairs = zip(coefficients(settings), gradients.annealed(terms), strict=True)
    losses = Terms(*(weight * term for weight, term in pairs))
    extra = gradients.extra * ranks
    scalars = {
        "loss": torch.stack(losses).sum() + extra,
        "policy_loss": losses.policy,
        "value_loss": losses.value,
        "kl_loss": losses.kl,
        "exploration_loss": losses.entropy,
        "entropy": terms.entropy,
        "value": head[-1].mean(),
        "act_min": samples.actions.min(),
        "act_max": samples.actions.max(),
        "max_abs_logprob": log_prob.abs().max(),
        "kl_divergence": terms.kl,
        "kl_divergence_max": policy.kl(old_policy).max(),
        "value_delta": value_delta.mean(),
        "value_delta_max": value_delta.max(),
        "fraction_clipped": ((ratio < 1 / bound) | (ratio > bound)).float().mean(),
        **spread(ratio, "ratio_mean", "ratio"),
        "ratio_mean": (1 - ratio).abs().mean(),
    }
    if isinstance(policy, Gaussian):
        scalars |= spread(policy.mean, "action_mean", "action_mean")
        scalars |= saturation(policy.mean, config)
        scalars |= spread(policy.log_std, "action_log_std_mean", "action_log_std")
        scalars |= spread(policy.log_std.exp(), "action_stddev_mean", "action_stddev")
    return scalars | ({"extra_loss": extra} if settings.extra_loss else {})


def explained_variance(values: Tensor, returns: Tensor) -> Tensor:
    return 1 - (returns - values).var() / returns.var().clamp(min=1e-12)


def diagnostics_batch(samples: SampleTable, action_size: int) -> DiagnosticsBatch:
    """Returns steps that are evenly spread over the last batch."""
    stride = samples.values.numel() // _DIAGNOSTIC_STEPS | 1  # odd, so that it visits many agents
    scale = samples.settings.reward_scale
    values, returns = (x.flatten()[::stride] / scale for x in (samples.values, samples.returns))
    return DiagnosticsBatch(values, returns, split(samples.table, action_size).actions[:, ::stride])
