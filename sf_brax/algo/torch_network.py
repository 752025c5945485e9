"""A network on torch's matmuls: for a GPU, and for a machine without LLVM."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor

from sf_brax.algo.activations import Activations, fastest_activations
from sf_brax.algo.network import Network, input_matrix
from sf_brax.algo.tower import Tower
from sf_brax.hardware.threads import Threads
from sf_brax.kernel.native import Step

_CHUNK_FLOATS = 128 * 1024  # of activations; with their gradients, about a core's L2 cache
_MIN_CHUNK, _MAX_CHUNK = 256, 1024


def _matmul(a: Tensor, b: Tensor, out: Tensor, accumulate: bool = False) -> Step:
    """A call that sets `out` to `a @ b`, or adds that to it."""
    if out.dtype != a.dtype:
        return lambda: out.add_(a @ b) if accumulate else out.copy_(a @ b)
    return (lambda: out.addmm_(a, b)) if accumulate else lambda: torch.mm(a, b, out=out)


@dataclass(frozen=True)
class _Hidden:
    """One layer's output for a chunk. The `wide` view has the ones, and is the next input."""

    output: Tensor
    wide: Tensor
    ones: Tensor
    gradient: Tensor
    activate: Step
    scale_gradient: Step


class TorchNetwork(Network):
    def __init__(
        self, tower: Tower, params: Tensor, dtype: torch.dtype, threads: Threads, rows: int
    ) -> None:
        """`rows` is the most that one pass will take."""
        # Tensor cores want whole tiles, and a CPU wants no wasted arithmetic.
        super().__init__(tower, dtype, params.device, threads, 16 if params.is_cuda else 1)
        self._params, self.gradient_dtype = params, dtype
        self._weights = params if dtype == params.dtype else params.to(dtype)
        self._matrices = self.matrices(self._weights)
        self._reverse = [m[: x.inputs].T for m, x in zip(self._matrices, tower.layers, strict=True)]
        # On a CPU, BLAS is faster with a transposed copy than with a transposed view.
        self._copies = (
            []
            if params.is_cuda
            else [(x.clone(memory_format=torch.contiguous_format), x) for x in self._reverse[1:-1]]
        )
        self._reverse[1 : 1 + len(self._copies)] = [copy for copy, _ in self._copies]
        width = sum(layer.outputs for layer in tower.layers)
        cached = min(max(_CHUNK_FLOATS // width // 128 * 128, _MIN_CHUNK), _MAX_CHUNK)
        self.chunk = rows if params.is_cuda else min(rows, cached * 4 // dtype.itemsize)
        self._activations: Activations = fastest_activations(
            tower.model.nonlinearity, dtype, self.device
        )
        self._workspaces: dict[tuple[int, int], list[_Hidden]] = {}

    def _take_step(self, x: Tensor, order: Tensor, rows: Tensor) -> Step:
        return lambda: torch.index_select(x, 0, order, out=rows)

    def refresh(self) -> None:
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
        steps: list[Step] = []
        for matrix, hidden in zip(self._matrices, self._workspace(thread, len(x)), strict=False):
            steps += [_matmul(x, matrix, hidden.output), hidden.activate]
            if self._activations.nonlinearity == "tanh":  # the others leave a 1 as it is
                steps.append(functools.partial(hidden.ones.fill_, 1))
            x = hidden.wide
        return [*steps, _matmul(x, self._matrices[-1], head)]

    def backward_steps(
        self, thread: int, x: Tensor, d_head: Tensor, gradients: list[Tensor]
    ) -> list[Step]:
        workspace, d_output = self._workspace(thread, len(x)), d_head
        accumulate = self.gradient_dtype == torch.float32
        steps: list[Step] = []
        if d_head.dtype != self.dtype:
            d_output = torch.empty_like(d_head, dtype=self.dtype)
            steps.append(functools.partial(d_output.copy_, d_head))
        for k in range(len(workspace), 0, -1):
            hidden = workspace[k - 1]
            steps.append(_matmul(hidden.wide.T, d_output, gradients[k], accumulate))
            steps += [_matmul(d_output, self._reverse[k], hidden.gradient), hidden.scale_gradient]
            d_output = hidden.gradient
        return [*steps, _matmul(x.T, d_output, gradients[0], accumulate)]
