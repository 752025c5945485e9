"""A network whose every step is generated code, so that a chunk is one native call."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor

from sf_brax.algo.native import amx
from sf_brax.algo.native.crew import Crew
from sf_brax.algo.native.products import Products
from sf_brax.algo.native.shuffling import take_rows
from sf_brax.algo.network import Network, Pass
from sf_brax.algo.tower import Tower, padded
from sf_brax.hardware.threads import Threads, spans
from sf_brax.kernel.native import NativeCall, Step, chain
from sf_brax.kernel.target import Target

_BEAT_PRODUCTS = 1 << 31  # of weights and samples, for each thread: a fraction of a second


def fastest_products(
    dtype: torch.dtype, target: Target, nonlinearity: str | None = None
) -> Products:
    if dtype == torch.bfloat16 and amx.usable(target):
        return amx.AmxProducts(target, nonlinearity)
    return Products(dtype, target, nonlinearity)


class NativeNetwork(Network):
    gradient_dtype = torch.float32

    def __init__(
        self,
        tower: Tower,
        params: Tensor,
        dtype: torch.dtype,
        threads: Threads,
        rows: int,
        target: Target,
        crew: Crew,
    ) -> None:
        """`rows` is the most that one pass will take."""
        super().__init__(tower, dtype, params.device, threads, 4 // dtype.itemsize)
        self._products = [
            fastest_products(dtype, target, tower.model.nonlinearity) for _ in range(threads.count)
        ]
        self.chunk, self.crew, self._target = min(rows, self._products[0].chunk), crew, target
        matrices, pack = self.matrices(params), self._products[0].packed
        pairs = zip(matrices[1:], tower.layers[1:], strict=True)
        forwards = [pack(matrix) for matrix in matrices]
        backwards = [pack(matrix[: layer.inputs].T) for matrix, layer in pairs]
        self._weights = [bands for bands, _ in forwards]
        self._transposed = [bands for bands, _ in backwards]
        self._pack = chain([call for _, calls in forwards + backwards for call in calls])
        self._workspaces: dict[int, list[Tensor]] = {}
        self.refresh()

    def _take_step(self, x: Tensor, order: Tensor, rows: Tensor) -> Step:
        return take_rows(x, order, rows, self._target)

    def refresh(self) -> None:
        self._pack()

    def bind_chunks(self, rows: int, steps: Callable[[int, slice], list[Step]]) -> Pass:
        weights = sum(layer.inputs * layer.outputs for layer in self.tower.layers)
        between_beats = max(_BEAT_PRODUCTS // (weights * self.chunk), 1) * self.chunk
        calls = cast(Callable[[int, slice], list[NativeCall]], steps)
        jobs = [
            self.crew.share(range(rows)[span], self.chunk, calls)
            for span in spans(rows, between_beats * self.crew.count)
        ]

        def run(beat: Callable[[], None]) -> None:
            for job in jobs:
                job()
                beat()

        return run

    def _hidden(self, thread: int, rows: int) -> list[tuple[Tensor, Tensor]]:
        """Each hidden layer's output, and that with its column of ones as the next one's input."""
        sizes = [layer.outputs for layer in self.tower.layers[:-1]]
        if thread not in self._workspaces:
            # Rows a power of two apart would fall in the same cache sets.
            shapes = [(self.chunk, padded(size + 1) | 16) for size in sizes]
            self._workspaces[thread] = [torch.zeros(x, dtype=self.dtype) for x in shapes]
            for values, size in zip(self._workspaces[thread], sizes, strict=True):
                values[:, size].fill_(1)
        layers = zip(self._workspaces[thread], sizes, self.depths[1:], strict=True)
        return [(x[:rows, :size], x[:rows, :depth]) for x, size, depth in layers]

    def forward_steps(self, thread: int, x: Tensor, head: Tensor) -> list[Step]:
        steps: list[Step] = []
        multiply = self._products[thread].multiply
        hidden = self._hidden(thread, len(x))
        for weights, (output, wide) in zip(self._weights[:-1], hidden, strict=True):
            steps += multiply(x, weights, output, "activate")
            x = wide
        return [*steps, *multiply(x, self._weights[-1], head)]

    def backward_steps(
        self, thread: int, x: Tensor, d_head: Tensor, gradients: list[Tensor]
    ) -> list[Step]:
        """A layer's output is overwritten by its gradient."""
        steps: list[Step] = []
        multiply, d_output = self._products[thread].multiply, d_head
        for k, (output, wide) in reversed(list(enumerate(self._hidden(thread, len(x))))):
            steps += multiply(wide.T, d_output, gradients[k + 1], "add")
            steps += multiply(d_output, self._transposed[k], output, "slope")
            d_output = output
        return [*steps, *multiply(x.T, d_output, gradients[0], "add")]
