"""Recurrent cells run over sequences in which episodes end."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

Cell = Callable[[Tensor, Sequence[Tensor], Sequence[Tensor]], list[Tensor]]


class Memory(NamedTuple):
    """A recurrent core needs this besides its samples, which are ordered by sequence, then time."""

    starts: Tensor  # [state, sequence]: the state before each sequence's first step
    ended: Tensor | None = None  # [sample]: 1 where an episode ended. None for single steps

    @property
    def steps(self) -> int:
        return 1 if self.ended is None else len(self.ended) // self.starts.shape[1]

    def part(self, samples: slice) -> "Memory":
        """Returns the memory of a run of whole sequences."""
        sequences = slice(samples.start // self.steps, samples.stop // self.steps)
        return Memory(
            self.starts[:, sequences], None if self.ended is None else self.ended[samples]
        )


def unroll(
    cell: Cell, cells: Sequence[Sequence[Tensor]], size: int, x: Tensor, memory: Memory
) -> tuple[Tensor, Tensor]:
    """Returns the outputs, `[sample, size]`, and the last state, `[state, sequence]`.

    `cells` are each layer's weights. A state holds each layer's vectors of `size` in turn, such as
    an LSTM's `h` and `c`. It is zeroed between episodes, but not at the very end.
    """
    steps = memory.steps
    inputs: Sequence[Tensor] = x.reshape(-1, steps, x.shape[1]).unbind(1)
    kept = None if memory.ended is None else 1 - memory.ended.view(-1, steps).T[..., None]
    finals = []
    for weights, start in zip(cells, memory.starts.chunk(len(cells)), strict=True):
        state, outputs = [part.T.contiguous() for part in torch.split(start, size)], []
        for t, step in enumerate(inputs):
            if t and kept is not None:
                state = [part * kept[t - 1] for part in state]
            state = cell(step, state, weights)
            outputs.append(state[0])
        inputs = outputs
        finals += state
    return torch.stack(list(inputs), 1).flatten(0, 1), torch.cat(finals, 1).T
