"""The network's forward and backward passes on fixed buffers, without autograd.

On a CPU the samples go through in chunks whose activations stay in a core's cache, one chunk per
thread at a time. On a GPU there is one chunk.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from sf_brax.algo import brgemm
from sf_brax.algo.activations import Activations, fastest_activations
from sf_brax.algo.matmul import matmul as blas_matmul
from sf_brax.algo.tower import Tower, padded
from sf_brax.hardware.threads import Threads, spans
from sf_brax.kernel.native import Step, chain

Pass = Callable[[Callable[[], None]], None]  # takes what to call after each chunk
_CHUNK_FLOATS = 128 * 1024  # of activations; with their gradients, about a core's L2 cache
_MIN_CHUNK, _MAX_CHUNK = 256, 1024


def input_matrix(rows: int, size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A layer's input: `size` columns to fill, a column of ones for the bias, then zeros."""
    matrix = torch.zeros(rows, padded(size + 1), dtype=dtype, device=device)
    matrix[:, size].fill_(1)
    return matrix


def sample_rows(rows: int, samples: int, device: torch.device) -> Tensor:
    """Zeros, `[rows, samples]`. Rows a power of two apart would fall in the same cache sets."""
    return torch.zeros(rows, padded(samples) | 16, device=device)[:, :samples]


@dataclass(frozen=True)
class _Hidden:
    """One layer's output for a chunk. The `wide` view has the ones, and is the next input."""

    output: Tensor
    wide: Tensor
    ones: Tensor
    gradient: Tensor
    activate: Step
    scale_gradient: Step


class Network:
    def __init__(
        self, tower: Tower, params: Tensor, dtype: torch.dtype, threads: Threads, rows: int
    ) -> None:
        """`params` is read at every pass. `rows` is the most that one pass will take."""
        self.tower, self.dtype, self.device, self.threads = tower, dtype, params.device, threads
        self._params = params
        self._weights = params if dtype == params.dtype else params.to(dtype)
        # Tensor cores want whole tiles, and a CPU wants no wasted arithmetic.
        on_gpu = self.device.type == "cuda"
        self._micro = not on_gpu and brgemm.is_fastest(dtype)
        tile = 16 if on_gpu else 2 if self._micro and dtype == torch.bfloat16 else 1
        self.depths = [-(-(x.inputs + 1) // tile) * tile for x in tower.layers]
        self.gradient_dtype = torch.float32 if self._micro else dtype
        self._matmuls = [
            brgemm.Brgemm(dtype) if self._micro else blas_matmul for _ in range(threads.count)
        ]
        self._matrices = self.matrices(self._weights)
        self._reverse = [m[: x.inputs].T for m, x in zip(self._matrices, tower.layers, strict=True)]
        # On a CPU, BLAS is faster with a transposed copy than with a transposed view.
        self._copies = (
            []
            if on_gpu
            else [(x.clone(memory_format=torch.contiguous_format), x) for x in self._reverse[1:-1]]
        )
        self._reverse[1 : 1 + len(self._copies)] = [copy for copy, _ in self._copies]
        width = sum(layer.outputs for layer in tower.layers)
        cached = min(max(_CHUNK_FLOATS // width // 128 * 128, _MIN_CHUNK), _MAX_CHUNK)
        self.chunk = rows if on_gpu else min(rows, cached * 4 // dtype.itemsize)
        self._activations: Activations = fastest_activations(
            tower.model.nonlinearity, dtype, self.device
        )
        self._workspaces: dict[tuple[int, int], list[_Hidden]] = {}

    def matrices(self, flat: Tensor) -> list[Tensor]:
        """Each layer's part of a vector that is laid out like the parameters."""
        pairs = zip(self.tower.layers, self.depths, strict=True)
        return [layer.matrix(flat)[:depth] for layer, depth in pairs]

    def refresh(self) -> None:
        """Call after the parameters change, unless in float32 and only for forward passes."""
        if self._weights is not self._params:
            self._weights.copy_(self._params)
        for copy, view in self._copies:
            copy.copy_(view)

    def _workspace(self, thread: int, rows: int) -> list[_Hidden]:
        if (thread, rows) not in self._workspaces:
            hidden = self._workspaces[thread, rows] = []
            for layer, depth in zip(self.tower.layers[:-1], self.depths[1:], strict=True):
                size = layer.outputs
                values = input_matrix(rows, size, self.dtype, self.device)
                gradient = torch.zeros_like(values)
                views = values[:, :size], values[:, :depth], values[:, size], gradient[:, :size]
                calls = (
                    self._activations.forward(values),
                    self._activations.backward(values, gradient),
                )
                hidden.append(_Hidden(*views, *calls))
        return self._workspaces[thread, rows]

    def forward_steps(self, thread: int, x: Tensor, head: Tensor) -> list[Step]:
        """From a chunk `x`, `[samples, depths[0]]`, to `head`, `[samples, actions + 1]`."""
        steps: list[Step] = []
        matmul = self._matmuls[thread]
        for matrix, hidden in zip(self._matrices, self._workspace(thread, len(x)), strict=False):
            steps += [matmul(x, matrix, hidden.output), hidden.activate]
            if self._activations.nonlinearity == "tanh":  # the others leave a 1 as it is
                steps.append(functools.partial(hidden.ones.fill_, 1))
            x = hidden.wide
        return [*steps, matmul(x, self._matrices[-1], head)]

    def backward_steps(
        self, thread: int, x: Tensor, d_head: Tensor, gradients: list[Tensor], accumulate: bool
    ) -> list[Step]:
        """They follow the forward steps in the same thread. `gradients` comes from `matrices`."""
        workspace, d_output = self._workspace(thread, len(x)), d_head
        steps: list[Step] = []
        matmul = self._matmuls[thread]
        if d_head.dtype != self.dtype and not self._micro:
            d_output = torch.empty_like(d_head, dtype=self.dtype)
            steps.append(functools.partial(d_output.copy_, d_head))
        for k in range(len(workspace), 0, -1):
            hidden = workspace[k - 1]
            steps.append(matmul(hidden.wide.T, d_output, gradients[k], accumulate))
            steps += [matmul(d_output, self._reverse[k], hidden.gradient), hidden.scale_gradient]
            d_output = hidden.gradient
        return [*steps, matmul(x.T, d_output, gradients[0], accumulate)]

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

    def bind_forward(self, x: Tensor, head: Tensor) -> Pass:
        """A pass that fills `head`, `[actions + 1, samples]`, from an `input_matrix`."""
        x, head = x[:, : self.depths[0]], head.T
        return self.bind_chunks(
            len(x), lambda thread, span: self.forward_steps(thread, x[span], head[span])
        )
