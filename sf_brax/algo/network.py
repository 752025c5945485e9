"""The network's forward and backward passes on fixed buffers, without autograd.

On a CPU the samples go through in chunks whose activations stay in a core's cache, one chunk per
thread at a time. On a GPU there is one chunk.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from sf_brax.algo.activations import Activations, fastest_activations
from sf_brax.algo.layout import Layout, padded
from sf_brax.hardware.threads import Threads, spans

_CHUNK_FLOATS = 128 * 1024  # of activations; with their gradients, about a core's L2 cache
_MIN_CHUNK, _MAX_CHUNK = 256, 1024


def input_matrix(rows: int, size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A layer's input: `size` columns to fill, a column of ones for the bias, then zeros."""
    matrix = torch.zeros(rows, padded(size + 1), dtype=dtype, device=device)
    matrix[:, size].fill_(1)
    return matrix


@dataclass(frozen=True)
class _Hidden:
    """One layer's output for a chunk. The `wide` view has the ones, and is the next input."""

    output: Tensor
    wide: Tensor
    ones: Tensor
    gradient: Tensor
    activate: Callable[[], object]
    scale_gradient: Callable[[], object]


class Network:
    def __init__(
        self, layout: Layout, params: Tensor, dtype: torch.dtype, threads: Threads, rows: int
    ) -> None:
        """`params` is read at every pass. `rows` is the most that one pass will take."""
        self.layout, self.dtype, self.device, self.threads = layout, dtype, params.device, threads
        self._params = params
        self._weights = params if dtype == params.dtype else params.to(dtype)
        # Tensor cores want whole tiles, and a CPU wants no wasted arithmetic.
        on_gpu = self.device.type == "cuda"
        self.depths = [padded(x.inputs + 1) if on_gpu else x.inputs + 1 for x in layout.layers]
        self._matrices = self.matrices(self._weights)
        self._reverse = [
            m[: x.inputs].T for m, x in zip(self._matrices, layout.layers, strict=True)
        ]
        width = sum(layer.outputs for layer in layout.layers)
        cached = min(max(_CHUNK_FLOATS // width // 128 * 128, _MIN_CHUNK), _MAX_CHUNK)
        self.chunk = rows if on_gpu else min(rows, cached * 4 // dtype.itemsize)
        self._activations: Activations = fastest_activations(
            layout.model.nonlinearity, dtype, self.device
        )
        self._workspaces: dict[tuple[int, int], list[_Hidden]] = {}

    def matrices(self, flat: Tensor) -> list[Tensor]:
        """Each layer's part of a vector that is laid out like the parameters."""
        pairs = zip(self.layout.layers, self.depths, strict=True)
        return [self.layout.matrix(flat, layer)[:depth] for layer, depth in pairs]

    def refresh(self) -> None:
        """Call after the parameters change."""
        if self._weights is not self._params:
            self._weights.copy_(self._params)

    def _workspace(self, thread: int, rows: int) -> list[_Hidden]:
        if (thread, rows) not in self._workspaces:
            hidden = self._workspaces[thread, rows] = []
            for layer, depth in zip(self.layout.layers[:-1], self.depths[1:], strict=True):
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

    def forward_chunk(self, thread: int, x: Tensor, head: Tensor) -> None:
        """From `x`, `[samples, depths[0]]`, to `head`, `[samples, actions + 1]`."""
        for matrix, hidden in zip(self._matrices, self._workspace(thread, len(x)), strict=False):
            torch.mm(x, matrix, out=hidden.output)
            hidden.activate()
            if self._activations.nonlinearity == "tanh":  # the others leave a 1 as it is
                hidden.ones.fill_(1)
            x = hidden.wide
        if head.dtype == self.dtype:
            torch.mm(x, self._matrices[-1], out=head)
        else:
            head.copy_(x @ self._matrices[-1])

    def backward_chunk(
        self, thread: int, x: Tensor, d_head: Tensor, gradients: list[Tensor], accumulate: bool
    ) -> None:
        """Follows `forward_chunk` in the same thread. `gradients` comes from `matrices`."""
        workspace, d_output = self._workspace(thread, len(x)), d_head.to(self.dtype)
        for k in range(len(workspace), 0, -1):
            hidden = workspace[k - 1]
            gradients[k].addmm_(hidden.wide.T, d_output, beta=int(accumulate))
            d_output = torch.mm(d_output, self._reverse[k], out=hidden.gradient)
            hidden.scale_gradient()
        gradients[0].addmm_(x.T, d_output, beta=int(accumulate))

    def forward(self, x: Tensor, head: Tensor, beat: Callable[[], None] = lambda: None) -> None:
        """Fill `head`, `[actions + 1, samples]`, from an `input_matrix`."""
        chunks, x, head = spans(len(x), self.chunk), x[:, : self.depths[0]], head.T

        def job(thread: int, task: int) -> None:
            self.forward_chunk(thread, x[chunks[task]], head[chunks[task]])
            beat()

        self.threads.run(job, len(chunks))
