"""Chooses the fused gradients if they agree with autograd's on this machine."""

import logging

import torch
from torch import Tensor

from sf_brax.algorithms.sac.autograd import SoftGradients
from sf_brax.algorithms.sac.fused import FusedSoftGradients
from sf_brax.hardware.cuda import CudaError
from sf_brax.hardware.threads import Threads
from sf_brax.kernel.native import chain
from sf_brax.nn.native.crew import Crew
from sf_brax.nn.precision import worst_error

log = logging.getLogger(__name__)
_TOLERANCE = 0.02  # rounding may switch a ReLU, or the lowest critic, for a few samples
_COARSE_TOLERANCE = 0.15  # and TF32 or bf16 for more


def _results(gradients: SoftGradients) -> list[Tensor]:
    """On a seeded minibatch: each layer's gradient, and what was seen."""
    batch, luck = gradients.batch, torch.Generator().manual_seed(0)
    rows = torch.randn(batch.size, batch.row_size, generator=luck)
    batch.unpack(rows, gradients.model.input_transform())
    batch.noise.copy_(torch.randn(batch.noise.shape, generator=luck))
    steps = gradients.bind()
    chain([*steps.refresh_critics, *steps.refresh_actor, *steps.of_critics, *steps.of_actor])()
    owners = [
        (gradients.model.layout.towers[:1], gradients.actor_sums[0]),
        (gradients.critics.towers, gradients.critic_sums[0]),
    ]
    layers = [(x, sums) for towers, sums in owners for tower in towers for x in tower.layers]
    return [*gradients.seen.unbind(), *(sums[x.offset : x.end] for x, sums in layers)]


def disagreement(fused: SoftGradients, plain: SoftGradients) -> float:
    return worst_error(zip(_results(fused), _results(plain), strict=True))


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
    tolerance = _TOLERANCE if is_fp32 and not plain.seen.is_cuda else _COARSE_TOLERANCE
    if (error := disagreement(fused, plain)) < tolerance:
        return fused
    instead = "autograd" if is_fp32 else "fp32"
    log.warning("The fused gradient is off by %.1e of autograd's. Using %s.", error, instead)
    return plain if is_fp32 else fastest_gradients(plain, threads, crew, torch.float32)
