"""This module chooses the number format of the learner's matmuls."""

import time
from collections.abc import Sequence

import torch
from torch import Tensor

from sf_brax.config.settings import PlacementSettings
from sf_brax.kernel.native import chain
from sf_brax.kernel.target import cpu_has_bf16
from sf_brax.nn.backend.interface import Backend
from sf_brax.nn.network import input_matrix
from sf_brax.nn.recurrence import Memory
from sf_brax.nn.tower import Tower

_WORTHWHILE_SPEEDUP = 1.15


def _seconds_per_sample(
    backend: Backend, tower: Tower, params: Tensor, dtype: torch.dtype
) -> float:
    network = backend.network(tower, params, dtype, 4096)
    x = input_matrix(network.chunk, tower.columns.stop, dtype, backend.device)
    head = torch.zeros(tower.outputs.stop, network.chunk)
    sums = torch.zeros_like(network.workspaces[0].weights)
    memory = Memory(torch.zeros(tower.state.stop, network.chunk))
    steps = network.forward_steps(0, x, head, memory)
    both = chain(steps + network.backward_steps(0, x, head, sums, memory=memory))
    times = []
    for _ in range(20):
        started = time.thread_time()
        both()
        times.append(time.thread_time() - started)
    return min(times) / network.chunk


def matmul_dtype(
    backend: Backend, placement: PlacementSettings, towers: Sequence[Tower], params: Tensor
) -> torch.dtype:
    """`auto` takes bf16 on a GPU that has it, and on a CPU if a trial shows that it pays.

    A synchronous run must be reproducible, so nothing in it may depend on a timing. In float32
    its learner also has the actor's own policy, and need not evaluate that again.
    """
    if not backend.has_networks(towers):  # autograd has no bfloat16
        return torch.float32
    is_free = placement.precision == "auto" and placement.async_rl
    if is_free and backend.fuses:
        is_fused = placement.learner_engine == "fused"
        return torch.bfloat16 if is_fused and backend.prefers_bf16() else torch.float32
    if is_free and cpu_has_bf16():
        critic = backend, towers[-1], params  # which is seldom the smaller
        full, half = (_seconds_per_sample(*critic, x) for x in (torch.float32, torch.bfloat16))
        return torch.bfloat16 if full > _WORTHWHILE_SPEEDUP * half else torch.float32
    return torch.bfloat16 if placement.precision == "bf16" else torch.float32
