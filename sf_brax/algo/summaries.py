"""Sample Factory's TensorBoard tags, read from the learner only when a report is due."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sf_brax.algo.learner import Counter, Learner
from sf_brax.algo.loss import MAX_RATIO, MIN_RATIO, Terms, coefficients, split
from sf_brax.algo.policies import Gaussian, policy_of, squashed
from sf_brax.envs.shape import METRICS, Outcome
from sf_brax.runs.formats import Sample

_SAMPLE_SIZE = 4096


def _spread(x: Tensor, mean: str, prefix: str) -> dict[str, Tensor]:
    return {mean: x.mean(), f"{prefix}_min": x.min(), f"{prefix}_max": x.max()}


def _last_minibatch(learner: Learner) -> dict[str, Tensor]:
    config, model, head = learner.config, learner.model, learner.gradients.head
    layout, table = model.layout, learner.dataset.table
    samples = split(table[:, -config.batch.batch_size :], layout.action_size)
    policy = policy_of(layout, squashed(layout, head), layout.log_std(model.params))
    old_policy = policy_of(layout, samples.old_outputs, learner.gradients.old_log_std)
    log_prob = policy.log_prob(samples.actions)
    ratio = (log_prob - samples.old_log_prob).exp().clamp(MIN_RATIO, MAX_RATIO)
    bound, value_delta = 1 + config.loss.ppo_clip_ratio, (head[-1] - samples.old_value).abs()
    terms = Terms(*learner.terms)
    pairs = zip(coefficients(config.loss), terms, strict=True)
    losses = Terms(*(weight * term for weight, term in pairs))
    extra = learner.gradients.extra * learner.ranks.count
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
        **_spread(ratio, "ratio_mean", "ratio"),
        "ratio_mean": (1 - ratio).abs().mean(),
    }
    if isinstance(policy, Gaussian):
        scalars |= _spread(policy.mean, "action_mean", "action_mean")
        scalars |= _spread(policy.log_std, "action_log_std_mean", "action_log_std")
        scalars |= _spread(policy.log_std.exp(), "action_stddev_mean", "action_stddev")
    return scalars | ({"extra_loss": extra} if config.loss.extra_loss else {})


def _explained_variance(values: Tensor, returns: Tensor) -> Tensor:
    return 1 - (returns - values).var() / returns.var().clamp(min=1e-12)


def sample(learner: Learner) -> Sample:
    """Evenly spread over the last batch."""
    dataset, scale = learner.dataset, learner.config.returns.reward_scale
    stride = dataset.values.numel() // _SAMPLE_SIZE | 1  # odd, so that it visits many agents
    values, returns = (x.flatten()[::stride] / scale for x in (dataset.values, dataset.returns))
    layout = learner.model.layout
    actions = split(dataset.table, layout.action_size).actions[:, ::stride]
    tensors = (*learner.episodes.latest(), values, returns, actions)
    totals, lengths, *steps = (x.cpu().numpy().copy() for x in tensors)
    return Sample(totals, lengths, steps[0], steps[1], steps[2], layout.choices)


def training_scalars(learner: Learner, metrics: Sequence[str] = ()) -> dict[str, float]:
    """`metrics` names the env's own."""
    config, model, optimiser = learner.config, learner.model, learner.optimiser
    train = _last_minibatch(learner) | {
        "lr": optimiser.rate,
        "actual_lr": optimiser.rate * learner.valid_share,
        "grad_norm": learner.gradient_norm.clamp(max=config.optimiser.max_grad_norm or torch.inf),
        "explained_variance": _explained_variance(learner.dataset.values, learner.dataset.returns),
        "valids_fraction": learner.valid_share,
        "adam_max_second_moment": optimiser.second_moment.max(),
        **_spread(learner.lags.float(), "version_diff_avg", "version_diff"),
        "skipped_sgd_steps": learner.counters[Counter.SKIPPED_STEPS],
        "non_finite_gradients": learner.counters[Counter.NON_FINITE_STEPS],
        "diverged_agents": learner.counters[Counter.DIVERGED_AGENTS],
    }
    for name, used, statistics in [
        ("obs", config.model.normalize_input, model.obs_statistics),
        ("returns", config.model.normalize_returns, model.return_statistics),
    ]:
        if used:
            train[f"{name}_running_mean"] = statistics.mean.mean()
            train[f"{name}_running_std"] = statistics.std().mean()
    tagged = {f"train/{name}": value for name, value in train.items()}
    rewards = learner.batch.outcomes[:, Outcome.REWARD]
    tagged["policy_stats/avg_min_raw_reward"] = rewards.amin(0).mean()
    tagged["policy_stats/avg_max_raw_reward"] = rewards.amax(0).mean()
    means = learner.batch.outcomes[:, METRICS].mean((0, 2))
    tagged |= {f"env/{name}": mean for name, mean in zip(metrics, means, strict=True)}
    episodes = learner.episodes.latest()
    scalars = {
        "train/same_policy_fraction": 1.0,
        "train/num_sgd_steps": float(config.batch.sgd_steps),
    }
    if episodes.shape[1] == learner.episodes.size:
        for tag, row in zip(("reward/reward", "len/len"), episodes, strict=True):
            scalars |= {name: float(value) for name, value in _spread(row, tag, tag).items()}
    values = torch.stack([value.double() for value in tagged.values()]).tolist()
    return scalars | dict(zip(tagged, values, strict=True))
