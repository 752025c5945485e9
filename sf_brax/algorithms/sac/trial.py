"""This trial takes SAC's fused gradients and autograd's on made-up samples and weights."""

import torch
from torch import Tensor

from sf_brax.algorithms.checking import Pairs, by_layer, hold_kinks, restored
from sf_brax.algorithms.sac.autograd import SoftGradients, SoftSteps
from sf_brax.kernel.native import chain
from sf_brax.nn.model import draw_weights, initial_params

_NO_ENTROPY = -50.0  # a log temperature


def _trial_weights(gradients: SoftGradients, lowest: int) -> list[Tensor]:
    """Returns fresh weights for the actor, the critics and their targets.

    The critic numbered `lowest` is far below the others, so that rounding cannot change which is.
    """
    layout, critics = gradients.model.layout, gradients.critics
    rng, weights = torch.Generator().manual_seed(1), [initial_params(layout, seed=0)]
    hold_kinks(layout.towers[:1], weights[0])
    for _ in range(2):
        weights.append(params := torch.zeros(len(critics.params)))
        draw_weights(critics, params, rng)
        hold_kinks(critics.towers, params)
        for k, tower in enumerate(critics.towers):
            weight, bias = tower.head.named(params).values()
            weight *= 0.1 / weight.norm()
            bias.fill_(1 if k == lowest else 3)
    return [x.bfloat16().float() for x in weights]  # their rounding would not average out


def results(gradients: SoftGradients, steps: SoftSteps) -> list[Tensor]:
    """Returns the samples' statistics and each layer's gradient, on a seeded minibatch."""
    batch, layout, rng = gradients.batch, gradients.model.layout, torch.Generator().manual_seed(0)
    rows = torch.randn(batch.size, batch.row_size, generator=rng)
    rows[:, batch.columns.returns] -= 3  # so that the critics' errors do not cancel in their sum
    identity = torch.tensor([[0.0], [1.0]]).repeat(1, layout.obs_size)
    batch.bind_draw(
        *(x.to(batch.noise.device) for x in (rows, torch.arange(len(rows)), identity))
    )()
    batch.noise.copy_(torch.randn(batch.noise.shape, generator=rng))
    chain([steps.refresh_critics, steps.refresh_actor, steps.of_critics, steps.of_actor])()
    return [
        *gradients.stats.clone(),
        *by_layer(layout.towers[:1], gradients.actor_sums[0].clone()),
        *by_layer(gradients.critics.towers, gradients.critic_sums[0].clone()),
    ]


def against_autograd(fused: SoftGradients) -> Pairs:
    """Yields the results of several trials, with autograd's.

    Each critic is the lowest in one trial. Those have no entropy term, which would drown the slope
    that reaches the actor through the critic. The last trial has it.
    """
    critics = fused.critics
    weights = fused.model.params, critics.params, critics.target
    for lowest, log_temperature in [*enumerate([_NO_ENTROPY] * len(critics.towers)), (0, -0.5)]:
        with restored(*weights, fused.log_temperature):
            for live, fresh in zip(weights, _trial_weights(fused, lowest), strict=True):
                live.copy_(fresh)
            fused.log_temperature.fill_(log_temperature)
            got, wanted = (results(fused, steps) for steps in (fused.steps, fused.by_autograd))
        yield from zip(got, wanted, strict=True)
