"""Chooses the number format of the learner's matmuls, and measures a path's error."""

import time
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from sf_brax.config.settings import PlacementSettings
from sf_brax.hardware.threads import Threads
from sf_brax.kernel.native import chain
from sf_brax.kernel.target import cpu_has_bf16
from sf_brax.nn.layers.linear import Linear
from sf_brax.nn.network import input_matrix
from sf_brax.nn.passes import crew_for, fastest_network
from sf_brax.nn.tower import Tower

_WORTHWHILE_SPEEDUP = 1.15


def _seconds_per_sample(tower: Tower, params: Tensor, dtype: torch.dtype) -> float:
    threads = Threads()
    network = fastest_network(tower, params, dtype, threads, 4096, crew_for(threads, params.device))
    x = input_matrix(network.chunk, tower.layers[0].inputs, dtype, params.device)
    x, head = x[:, : network.depths[0]], torch.zeros(tower.head.outputs, network.chunk).T
    gradients = torch.zeros_like(params, dtype=network.gradient_dtype)
    steps = network.forward_steps(0, x, head)
    both = chain(steps + network.backward_steps(0, x, head, gradients))
    times = []
    for _ in range(20):
        started = time.thread_time()
        both()
        times.append(time.thread_time() - started)
    return min(times) / network.chunk


def matmul_dtype(
    placement: PlacementSettings, towers: Sequence[Tower], params: Tensor
) -> torch.dtype:
    """`auto` takes bf16 on a CPU that has it, if a trial shows that it pays for this network.

    A synchronous run must be reproducible, so nothing in it may depend on a timing.
    """
    if not all(tower.has_steps for tower in towers):  # autograd has no bfloat16
        return torch.float32
    if (
        placement.precision == "auto"
        and placement.async_rl
        and not params.is_cuda
        and cpu_has_bf16()
    ):
        critic = towers[-1], params  # which is seldom the smaller
        full, half = (_seconds_per_sample(*critic, x) for x in (torch.float32, torch.bfloat16))
        return torch.bfloat16 if full > _WORTHWHILE_SPEEDUP * half else torch.float32
    return torch.bfloat16 if placement.precision == "bf16" else torch.float32


def hold_kinks(towers: Sequence[Tower], params: Tensor) -> None:
    """Holds each ReLU well on or well off, or else rounding would switch a few in a trial.

    A layer norm in between changes nothing, since half of its inputs are near 1 and half near -1.
    """
    hidden = [x for tower in towers for x in tower.layers[:-1] if isinstance(x, Linear)]
    for layer in hidden if towers[0].activation.has_kink else ():
        weight, bias = layer.named(params).values()
        weight *= 0.1 / weight.norm(dim=1, keepdim=True)
        bias.fill_(1)[1::2] = -1


def tolerance(dtype: torch.dtype, device: torch.device) -> float:
    """Returns the relative error that rounding explains. A GPU may multiply in TF32."""
    return 1e-3 if dtype == torch.float32 and device.type == "cpu" else 0.02


def worst_error(pairs: Iterable[tuple[Tensor, Tensor]]) -> float:
    """Of each result, relative to the one that was wanted."""
    errors = [(got - wanted).norm() / wanted.norm().clamp(min=1e-30) for got, wanted in pairs]
    return float(torch.stack(errors).max())
