"""A network runs a tower forwards and backwards on fixed buffers, without autograd.

On a CPU the samples go through in chunks whose activations stay in a core's cache, one chunk per
thread at a time. On a GPU there is one chunk.
"""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from sf_brax.kernel.native import Step
from sf_brax.nn.layers.layer import Layer, padded
from sf_brax.nn.layers.recurrent import Cell
from sf_brax.nn.recurrence import Memory
from sf_brax.nn.tower import Tower
from sf_brax.nn.workspace import Values, Workspace


def input_matrix(rows: int, size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Returns a layer's input: `size` columns to fill, ones for the bias, then zeros."""
    matrix = torch.zeros(rows, padded(size + 1), dtype=dtype, device=device)
    matrix[:, size].fill_(1)
    return matrix


def sample_rows(
    rows: int, samples: int, device: torch.device, dtype: torch.dtype = torch.float32
) -> Tensor:
    """Returns zeros, `[rows, samples]`. Rows a power of two apart would share cache sets."""
    return torch.zeros(rows, padded(samples) | 16, dtype=dtype, device=device)[:, :samples]


class Network:
    """A network gives the steps for one chunk.

    `x` is the chunk's `input_rows`, and a head is `[row, sample]`. Both are those of all towers,
    and so is the `memory` that a recurrent tower needs.
    """

    def __init__(
        self, tower: Tower, dtype: torch.dtype, spaces: Sequence[Workspace], chunk: int, tile: int
    ) -> None:
        """The terms of a layer's sums are its inputs, a 1, and zeros up to a multiple of `tile`."""
        self.tower, self.dtype, self.workspaces, self.chunk = tower, dtype, spaces, chunk
        self.refresh_steps = spaces[0].copies.steps  # more come as passes are bound
        self._depths = [-(-(x.inputs + 1) // tile) * tile for x in tower.path]

    def refresh(self) -> None:
        """The owner calls this after the parameters change."""
        for step in self.refresh_steps:
            step()

    def _layers(
        self, workspace: Workspace, x: Tensor, last: Values, d_x: Tensor | None = None
    ) -> list[tuple[Layer | Cell, tuple[Values, Values]]]:
        """Returns each layer with its input and its output."""
        tower, wide = self.tower, x[:, self.tower.columns.start :][:, : self._depths[0]]
        first = Values(wide[:, : tower.obs_size], wide) if d_x is None else Values(d_x, d_x, d_x)
        pairs = zip(tower.path[:-1], self._depths[1:], strict=True)
        hidden = [workspace.output_of(layer, len(x), depth) for layer, depth in pairs]
        return list(zip(tower.path, itertools.pairwise([first, *hidden, last]), strict=True))

    def _own(self, memory: Memory | None) -> Memory:
        if memory is None:
            raise ValueError("a recurrent model needs its memory")
        return memory._replace(starts=memory.starts[self.tower.state])

    def forward_steps(
        self,
        thread: int,
        x: Tensor,
        head: Tensor,
        memory: Memory | None = None,
        advance: bool = False,
    ) -> list[Step]:
        """With `advance`, the steps move the memory on."""
        workspace, own, steps = self.workspaces[thread], head[self.tower.outputs].T, []
        for layer, ends in self._layers(workspace, x, Values(own, own)):
            if isinstance(layer, Cell):
                steps += workspace.unroll(layer, *ends, self._own(memory), advance)
            else:
                steps += layer.forward_steps(workspace, *ends)
        return steps

    def backward_steps(
        self,
        thread: int,
        x: Tensor,
        d_head: Tensor,
        sums: Tensor | None,
        d_x: Tensor | None = None,
        memory: Memory | None = None,
    ) -> list[Step]:
        """The steps follow the forward ones in the same thread, and fill either of two results.

        `sums` is laid out like the parameters. It is filled as `Workspace.add_product` says.
        `d_x`, `[sample, input]`, gets the gradient of the tower's first inputs.
        """
        workspace = self.workspaces[thread]
        own, steps = workspace.operand(d_head[self.tower.outputs].T)
        for layer, ends in reversed(self._layers(workspace, x, Values(own, own, own), d_x)):
            if isinstance(layer, Cell):
                assert sums is not None
                steps += workspace.unroll_back(layer, *ends, self._own(memory), sums)
            else:
                steps += layer.backward_steps(workspace, *ends, sums)
        return steps


def widest(networks: Sequence[Network]) -> Network:
    """Returns the network whose chunks suit them all."""
    return min(networks, key=lambda network: network.chunk)
