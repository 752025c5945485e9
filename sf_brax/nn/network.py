"""A tower's forward and backward passes on fixed buffers, without autograd.

On a CPU the samples go through in chunks whose activations stay in a core's cache, one chunk per
thread at a time. On a GPU there is one chunk.
"""

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from sf_brax.hardware.threads import Threads, spans
from sf_brax.kernel.native import Step, chain
from sf_brax.nn.bench import Bench, Values
from sf_brax.nn.layers.layer import padded
from sf_brax.nn.tower import Tower

Pass = Callable[[], None]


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
    benches: Sequence[Bench]  # by thread

    def __init__(
        self, tower: Tower, dtype: torch.dtype, device: torch.device, threads: Threads, tile: int
    ) -> None:
        """The terms of a layer's sums are its inputs, a 1, and zeros up to a multiple of `tile`."""
        self.tower, self.dtype, self.device, self.threads = tower, dtype, device, threads
        self.depths = [-(-(x.inputs + 1) // tile) * tile for x in tower.layers]
        self._taken: dict[int, Tensor] = {}  # by thread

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

    def _between(self, thread: int, x: Tensor, last: Values) -> list[tuple[Values, Values]]:
        """Each layer's input and output."""
        pairs = zip(self.tower.layers[:-1], self.depths[1:], strict=True)
        hidden = [self.benches[thread].output_of(layer, len(x), depth) for layer, depth in pairs]
        return list(itertools.pairwise([Values(x[:, : self.tower.obs_size], x), *hidden, last]))

    def forward_steps(self, thread: int, x: Tensor, head: Tensor) -> list[Step]:
        """From a chunk `x`, `[samples, depths[0]]`, to `head`, `[samples, outputs]`."""
        bench, ends = self.benches[thread], self._between(thread, x, Values(head, head))
        steps = []
        for layer, (before, after) in zip(self.tower.layers, ends, strict=True):
            steps += layer.forward_steps(bench, before, after)
        return steps

    def backward_steps(self, thread: int, x: Tensor, d_head: Tensor, sums: Tensor) -> list[Step]:
        """They follow the forward steps in the same thread.

        `sums` is laid out like the parameters. In float32 it is added to, and else replaced.
        """
        bench, ends = self.benches[thread], self._between(thread, x, Values(d_head, d_head, d_head))
        steps = []
        for layer, (before, after) in reversed(list(zip(self.tower.layers, ends, strict=True))):
            steps += layer.backward_steps(bench, before, after, sums)
        return steps

    def through_steps(
        self, thread: int, x: Tensor, d_head: Tensor, d_x: Tensor, spare: Tensor
    ) -> list[Step]:
        """In place of `backward_steps`, they fill `d_x` with the slopes in the first inputs.

        `spare` is laid out like the parameters, and holds nothing of use afterwards.
        """
        bench, ends = self.benches[thread], self._between(thread, x, Values(d_head, d_head, d_head))
        ends[0] = Values(d_x, d_x, d_x), ends[0][1]
        steps = []
        for layer, (before, after) in reversed(list(zip(self.tower.layers, ends, strict=True))):
            steps += layer.through_steps(bench, before, after, spare)
        return steps

    def bind_chunks(self, rows: int, steps: Callable[[int, slice], list[Step]]) -> Pass:
        """A pass over `rows` samples. `steps` gives a thread's for a chunk, when first needed."""
        chunks = spans(rows, self.chunk)
        bound = functools.cache(lambda thread, task: chain(steps(thread, chunks[task])))
        return lambda: self.threads.run(lambda thread, task: bound(thread, task)(), len(chunks))


def widest(networks: Sequence[Network]) -> Network:
    """The one whose chunks suit them all."""
    return min(networks, key=lambda network: network.chunk)
