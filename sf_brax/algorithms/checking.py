"""At the start of a run, a fused gradient is used only if it agrees with autograd's."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from sf_brax.hardware.cuda import CudaError
from sf_brax.nn.backend.interface import Backend
from sf_brax.nn.backend.paths import Pairs, tolerance, worst_error
from sf_brax.nn.layers.linear import Linear
from sf_brax.nn.tower import Tower

__all__ = ["Pairs", "by_layer", "checked", "hold_kinks", "restored", "tolerance", "worst_error"]
log = logging.getLogger(__name__)
Fused = TypeVar("Fused")


@contextlib.contextmanager
def restored(*tensors: Tensor) -> Iterator[None]:
    """A trial may overwrite these tensors, which get their values back afterwards."""
    kept = [x.clone() for x in tensors]
    try:
        yield
    finally:
        for x, saved in zip(tensors, kept, strict=True):
            x.copy_(saved)


def hold_kinks(towers: Sequence[Tower], params: Tensor) -> None:
    """Holds each ReLU well on or well off, or else rounding would switch a few in a trial.

    A layer norm in between changes nothing, since half of its inputs are near 1 and half near -1.
    """
    hidden = [x for tower in towers for x in tower.layers[:-1] if isinstance(x, Linear)]
    for layer in hidden if towers[0].activation.has_kink else ():
        weight, bias = layer.named(params).values()
        weight *= 0.1 / weight.norm(dim=1, keepdim=True)
        bias.fill_(1)[1::2] = -1


def by_layer(towers: Sequence[Tower], gradient: Tensor) -> list[Tensor]:
    """Splits a gradient, so that a large layer's cannot hide an error in a small one's."""
    return [gradient[x.offset : x.end] for tower in towers for x in tower.path]


def checked(
    backend: Backend,
    dtype: torch.dtype,
    build: Callable[[torch.dtype], Fused],
    trial: Callable[[Fused], Pairs],
) -> Fused | None:
    """Returns the fused path in `dtype`, or else in float32, or `None` if autograd must serve."""
    try:
        fused = build(dtype)
    except (ImportError, CudaError) as cause:
        log.warning("Cannot load the fused loss (%s). Using autograd, which is slower.", cause)
        return None
    if (error := worst_error(trial(fused))) < tolerance(backend, dtype):
        return fused
    instead = "autograd" if dtype == torch.float32 else "fp32"
    log.warning("The fused gradient is off by %.1e of autograd's. Using %s.", error, instead)
    return None if dtype == torch.float32 else checked(backend, torch.float32, build, trial)
