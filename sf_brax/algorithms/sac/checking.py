"""Chooses the fused gradients if they agree with autograd's on this machine."""

import logging

import torch
from torch import Tensor

from sf_brax.algorithms.sac.autograd import SoftGradients, SoftSteps
from sf_brax.algorithms.sac.fused import FusedSoftGradients
from sf_brax.hardware.cuda import CudaError
from sf_brax.hardware.threads import Threads
from sf_brax.kernel.native import chain
from sf_brax.nn.model import draw_weights, initial_params
from sf_brax.nn.native.crew import Crew
from sf_brax.nn.precision import hold_kinks, tolerance, worst_error

log = logging.getLogger(__name__)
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


def _results(gradients: SoftGradients, steps: SoftSteps) -> list[Tensor]:
    """Returns what was seen on a seeded minibatch, and each layer's gradient."""
    batch, rng = gradients.batch, torch.Generator().manual_seed(0)
    identity = torch.tensor([[0.0], [1.0]]).expand(2, gradients.model.layout.obs_size)
    rows = torch.randn(batch.size, batch.row_size, generator=rng)
    batch.unpack(rows, identity.to(batch.noise.device))
    batch.returns[0].sub_(3)  # so that the critics' errors do not cancel in their sum
    batch.noise.copy_(torch.randn(batch.noise.shape, generator=rng))
    chain([*steps.refresh_critics, *steps.refresh_actor, *steps.of_critics, *steps.of_actor])()
    owners = [
        (gradients.model.layout.towers[:1], gradients.actor_sums[0].clone()),
        (gradients.critics.towers, gradients.critic_sums[0].clone()),
    ]
    layers = [(x, sums) for towers, sums in owners for tower in towers for x in tower.layers]
    return [*gradients.seen.clone().unbind(), *(sums[x.offset : x.end] for x, sums in layers)]


def disagreement(fused: SoftGradients, plain: SoftGradients) -> float:
    """Returns the worst relative error of the trials, and leaves the weights as they were.

    Each critic is the lowest in one trial. Those have no entropy term, which would drown the slope
    that reaches the actor through the critic. The last trial has it.
    """
    critics = fused.critics
    pairs: list[tuple[Tensor, ...]] = []
    weights = fused.model.params, critics.params, critics.target
    kept = [(x, x.clone()) for x in (*weights, fused.log_temperature)]
    bound = [(gradients, gradients.bind()) for gradients in (fused, plain)]
    for lowest, log_temperature in [*enumerate([_NO_ENTROPY] * len(critics.towers)), (0, -0.5)]:
        for live, fresh in zip(weights, _trial_weights(fused, lowest), strict=True):
            live.copy_(fresh)
        fused.log_temperature.fill_(log_temperature)
        pairs += zip(*(_results(*each) for each in bound), strict=True)
    for live, saved in kept:
        live.copy_(saved)
    return worst_error((got, wanted) for got, wanted in pairs)


def fastest_gradients(
    plain: SoftGradients, threads: Threads, crew: Crew | None, dtype: torch.dtype
) -> SoftGradients:
    parts = plain.model, plain.critics, plain.log_temperature, plain.batch
    if not all(tower.has_steps for tower in (plain.model.layout.towers[0], *plain.critics.towers)):
        return plain
    try:
        fused = FusedSoftGradients(*parts, threads, crew, dtype)
    except (ImportError, CudaError) as cause:
        log.warning("Cannot load the fused loss (%s). Using autograd, which is slower.", cause)
        return plain
    is_fp32 = dtype == torch.float32
    if (error := disagreement(fused, plain)) < tolerance(dtype, plain.seen.device):
        return fused
    instead = "autograd" if is_fp32 else "fp32"
    log.warning("The fused gradient is off by %.1e of autograd's. Using %s.", error, instead)
    return plain if is_fp32 else fastest_gradients(plain, threads, crew, torch.float32)
