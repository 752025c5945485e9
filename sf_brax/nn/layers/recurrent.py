"""The recurrent cores have torch's names and arithmetic."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from sf_brax.nn.layers.layer import Part, Shapes

if TYPE_CHECKING:
    from torch import Generator, Tensor

    from sf_brax.nn.layers.layer import Weights
    from sf_brax.nn.recurrence import Memory

    CoreForm = Callable[[Tensor, Memory], tuple[Tensor, Tensor]]  # as `recurrence.unroll`


class Core(Part):
    """A core stacks `depth` cells. Each keeps `parts` vectors, of which the first is its output."""

    gates: int
    parts: int

    def __init__(self, name: str, inputs: int, outputs: int, offset: int, depth: int) -> None:
        super().__init__(name, inputs, outputs, offset)
        self.depth, self.state_size = depth, depth * self.parts * outputs

    @abstractmethod
    def cell(self, x: Tensor, state: Sequence[Tensor], weights: Sequence[Tensor]) -> list[Tensor]:
        """Takes one step, from tensors `[sequence, size]` to the next state."""

    def _cell_shapes(self, k: int) -> Shapes:
        rows, inputs = self.gates * self.outputs, self.outputs if k else self.inputs
        shapes = {
            "weight_ih": (rows, inputs),
            "weight_hh": (rows, self.outputs),
            "bias_ih": (rows,),
            "bias_hh": (rows,),
        }
        return {f"{self.name}.{name}_l{k}": shape for name, shape in shapes.items()}

    def shapes(self) -> Shapes:
        return {name: x for k in range(self.depth) for name, x in self._cell_shapes(k).items()}

    def initialise(self, flat: Tensor, rng: Generator) -> bool:
        for view in self.named(flat).values():
            view.uniform_(-(self.outputs**-0.5), self.outputs**-0.5, generator=rng)
        return True

    def form(self, weights: Weights) -> CoreForm:
        from sf_brax.nn.recurrence import unroll

        cells = [[weights[name] for name in self._cell_shapes(k)] for k in range(self.depth)]
        return lambda x, memory: unroll(self.cell, cells, self.outputs, x, memory)


class Gru(Core):
    gates, parts = 3, 1

    def cell(self, x: Tensor, state: Sequence[Tensor], weights: Sequence[Tensor]) -> list[Tensor]:
        from torch import gru_cell

        return [gru_cell(x, state[0], *weights)]


class Lstm(Core):
    gates, parts = 4, 2

    def cell(self, x: Tensor, state: Sequence[Tensor], weights: Sequence[Tensor]) -> list[Tensor]:
        from torch import lstm_cell

        return list(lstm_cell(x, list(state), *weights))
