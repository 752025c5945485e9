"""A tower's forward and backward passes on fixed buffers, without autograd.

On a CPU the samples go through in chunks whose activations stay in a core's cache, one chunk per
thread at a time. On a GPU there is one chunk.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from sf_brax.algo.tower import Tower, padded
from sf_brax.hardware.threads import Threads, spans
from sf_brax.kernel.native import Step, chain

Pass = Callable[[Callable[[], None]], None]  # takes what to call after each chunk


def input_matrix(rows: int, size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A layer's input: `size` columns to fill, a column of ones for the bias, then zeros."""
    matrix = torch.zeros(rows, padded(size + 1), dtype=dtype, device=device)
    matrix[:, size].fill_(1)
    return matrix


def sample_rows(rows: int, samples: int, device: torch.device) -> Tensor:
    """Zeros, `[rows, samples]`. Rows a power of two apart would fall in the same cache sets."""
    return torch.zeros(rows, padded(samples) | 16, device=device)[:, :samples]


class Network(ABC):
    chunk: int  # samples
    gradient_dtype: torch.dtype

    def __init__(
        self, tower: Tower, dtype: torch.dtype, device: torch.device, threads: Threads, tile: int
    ) -> None:
        """The terms of a layer's sums are its inputs, a 1, and zeros up to a multiple of `tile`."""
        self.tower, self.dtype, self.device, self.threads = tower, dtype, device, threads
        self.depths = [-(-(x.inputs + 1) // tile) * tile for x in tower.layers]
        self._taken: dict[int, Tensor] = {}  # by thread

    def matrices(self, flat: Tensor) -> list[Tensor]:
        """Each layer's part of a vector that is laid out like the parameters."""
        pairs = zip(self.tower.layers, self.depths, strict=True)
        return [layer.matrix(flat)[:depth] for layer, depth in pairs]

    def inputs(self, x: Tensor) -> Tensor:
        """The tower's own columns of `input_rows`."""
        return x[:, self.tower.columns.start :][:, : self.depths[0]]

    def take(self, thread: int, x: Tensor, order: Tensor) -> tuple[Tensor, list[Step]]:
        """A place for a chunk of `x`'s rows, and the steps that copy them there."""
        if thread not in self._taken:
            self._taken[thread] = x.new_zeros(self.chunk, x.shape[1])
        rows = self._taken[thread][: len(order)]
        return rows, [self._take_step(x, order, rows)]

    @abstractmethod
    def _take_step(self, x: Tensor, order: Tensor, rows: Tensor) -> Step: ...

    @abstractmethod
    def refresh(self) -> None:
        """Call after the parameters change."""

    @abstractmethod
    def forward_steps(self, thread: int, x: Tensor, head: Tensor) -> list[Step]:
        """From a chunk `x`, `[samples, depths[0]]`, to `head`, `[samples, outputs]`."""

    @abstractmethod
    def backward_steps(
        self, thread: int, x: Tensor, d_head: Tensor, gradients: list[Tensor]
    ) -> list[Step]:
        """They follow the forward steps in the same thread. `gradients` comes from `matrices`.

        Gradients in float32 are added to, and others are replaced.
        """

    def bind_chunks(self, rows: int, steps: Callable[[int, slice], list[Step]]) -> Pass:
        """A pass over `rows` samples. `steps` gives a thread's for a chunk, when first needed."""
        chunks = spans(rows, self.chunk)
        bound = functools.cache(lambda thread, task: chain(steps(thread, chunks[task])))

        def run(beat: Callable[[], None]) -> None:
            def job(thread: int, task: int) -> None:
                bound(thread, task)()
                beat()

            self.threads.run(job, len(chunks))

        return run


def widest(networks: Sequence[Network]) -> Network:
    """The one whose chunks suit them all."""
    return min(networks, key=lambda network: network.chunk)
