"""Chooses the fused gradients if they agree with autograd's on this machine."""

import logging

import torch
from torch import Tensor

from sf_brax.algorithms.sac.autograd import SoftGradients
from sf_brax.algorithms.sac.fused import FusedSoftGradients
from sf_brax.hardware.cuda import CudaError
from sf_brax.hardware.threads import Threads
from sf_brax.nn.native.crew import Crew

log = logging.getLogger(__name__)
_TOLERANCE = 0.02  # rounding may switch a ReLU, or the lowest critic, for a few samples
_GPU_TOLERANCE = 0.1  # and TF32 for more


def _results(gradients: SoftGradients) -> list[Tensor]:
    """On a seeded minibatch: each layer's gradient, and what was seen."""
    batch, luck = gradients.batch, torch.Generator().manual_seed(0)
    batch.rows.copy_(torch.randn(batch.rows.shape, generator=luck))
    noise = torch.randn(batch.noise.shape, generator=luck)
    batch.unpack(gradients.model.input_transform(), noise)
    gradients.of_critics()
    gradients.of_actor()
    gradients.refresh()
    owners = [
        (gradients.model.layout.towers[:1], gradients.actor_sums[0]),
        (gradients.critics.towers, gradients.critic_sums[0]),
    ]
    layers = [(x, sums) for towers, sums in owners for tower in towers for x in tower.layers]
    return [*gradients.seen.unbind(), *(sums[x.offset : x.end] for x, sums in layers)]


def disagreement(fused: SoftGradients, plain: SoftGradients) -> float:
    """The worst relative error."""
    pairs = zip(_results(fused), _results(plain), strict=True)
    errors = [(got - wanted).norm() / wanted.norm().clamp(min=1e-30) for got, wanted in pairs]
    return float(torch.stack(errors).max())


def fastest_gradients(plain: SoftGradients, threads: Threads, crew: Crew | None) -> SoftGradients:
    parts = plain.model, plain.critics, plain.log_temperature, plain.batch
    if not all(tower.has_steps for tower in (plain.model.layout.towers[0], *plain.critics.towers)):
        return plain
    try:
        fused = FusedSoftGradients(*parts, threads, crew)
    except (ImportError, CudaError) as cause:
        log.warning("Cannot load the fused loss (%s). Using autograd, which is slower.", cause)
        return plain
    if (error := disagreement(fused, plain)) < (
        _GPU_TOLERANCE if plain.seen.is_cuda else _TOLERANCE
    ):
        return fused
    log.warning("The fused gradient is off by %.1e of autograd's. Using autograd.", error)
    return plain
