"""The recurrent cores have torch's names and arithmetic."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ClassVar

from sf_brax.kernel.elementary import quick_exp_parts
from sf_brax.kernel.graph import Node
from sf_brax.nn.layers.layer import Part, Shapes

if TYPE_CHECKING:
    from torch import Generator, Tensor

    from sf_brax.nn.layers.layer import Weights
    from sf_brax.nn.recurrence import Memory

    CoreForm = Callable[[Tensor, Memory], tuple[Tensor, Tensor]]  # as `recurrence.unroll`


Nodes = Sequence[Node]


class Cell(Part):
    """A cell is one layer of a core, as the fused learner runs it."""

    activation = None

    def __init__(self, core: Core, number: int, offset: int) -> None:
        super().__init__(core.name, core.outputs if number else core.inputs, core.outputs, offset)
        self.core, self._number = core, number
        self.gates_size, self.state_size = core.gates * core.outputs, core.parts * core.outputs
        self.state = slice(
            number * self.state_size, (number + 1) * self.state_size
        )  # of the core's

    def shapes(self) -> Shapes:
        shapes = {
            "weight_ih": (self.gates_size, self.inputs),
            "weight_hh": (self.gates_size, self.outputs),
            "bias_ih": (self.gates_size,),
            "bias_hh": (self.gates_size,),
        }
        return {f"{self.name}.{name}_l{self._number}": shape for name, shape in shapes.items()}


class Core(Part):
    """A core stacks `depth` cells. Each keeps `parts` vectors, of which the first is its output.

    `cell` is its definition. With `has_steps`, `advance` and `retreat` run it on the fused learner.
    """

    gates: ClassVar[int]
    parts: ClassVar[int]
    has_steps = False

    def __init__(self, name: str, inputs: int, outputs: int, offset: int, depth: int) -> None:
        super().__init__(name, inputs, outputs, offset)
        self.depth, self.state_size = depth, depth * self.parts * outputs
        self.cells: list[Cell] = []
        for number in range(depth):
            self.cells.append(Cell(self, number, self.cells[-1].end if number else offset))

    @abstractmethod
    def cell(self, x: Tensor, state: Sequence[Tensor], weights: Sequence[Tensor]) -> list[Tensor]:
        """Takes one step, from tensors `[sequence, size]` to the next state."""

    @staticmethod
    def advance(of_input: Nodes, of_state: Nodes, state: Nodes) -> tuple[Nodes, Nodes]:
        """Takes one unit's step from its gates' sums. Returns its state, and what `retreat` needs.

        That may be two values for each gate.
        """
        raise NotImplementedError

    @staticmethod
    def retreat(kept: Nodes, state: Nodes, d_next: Nodes) -> tuple[Nodes, Nodes]:
        """Returns the gradients of both kinds of sums, and the state's that bypasses them."""
        raise NotImplementedError

    def shapes(self) -> Shapes:
        return {name: x for cell in self.cells for name, x in cell.shapes().items()}

    def initialise(self, flat: Tensor, rng: Generator) -> bool:
        for view in self.named(flat).values():
            view.uniform_(-(self.outputs**-0.5), self.outputs**-0.5, generator=rng)
        return True

    def form(self, weights: Weights) -> CoreForm:
        from sf_brax.nn.recurrence import unroll

        cells = [[weights[name] for name in cell.shapes()] for cell in self.cells]
        return lambda x, memory: unroll(self.cell, cells, self.outputs, x, memory)


def _sigmoid(x: Node) -> Node:
    scale, rest = quick_exp_parts((-x).clip(-80.0, 80.0))
    return 1 / (scale * rest + (scale + 1))


def _tanh(x: Node) -> Node:
    return 2 * _sigmoid(x + x) - 1


class Gru(Core):
    gates, parts, has_steps = 3, 1, True

    def cell(self, x: Tensor, state: Sequence[Tensor], weights: Sequence[Tensor]) -> list[Tensor]:
        from torch import gru_cell

        return [gru_cell(x, state[0], *weights)]

    @staticmethod
    def advance(of_input: Nodes, of_state: Nodes, state: Nodes) -> tuple[Nodes, Nodes]:
        reset, update = (_sigmoid(of_input[k] + of_state[k]) for k in range(2))
        new = _tanh(of_input[2] + reset * of_state[2])
        return [new + update * (state[0] - new)], [reset, update, new, of_state[2]]

    @staticmethod
    def retreat(kept: Nodes, state: Nodes, d_next: Nodes) -> tuple[Nodes, Nodes]:
        (reset, update, new, recalled), (d_h,) = kept[:4], d_next
        d_new = d_h * (1 - update) * (1 - new * new)
        d_reset = d_new * recalled * reset * (1 - reset)
        d_update = d_h * (state[0] - new) * update * (1 - update)
        return [d_reset, d_update, d_new, d_reset, d_update, d_new * reset], [d_h * update]


class Lstm(Core):
    gates, parts, has_steps = 4, 2, True

    def cell(self, x: Tensor, state: Sequence[Tensor], weights: Sequence[Tensor]) -> list[Tensor]:
        from torch import lstm_cell

        return list(lstm_cell(x, list(state), *weights))

    @staticmethod
    def advance(of_input: Nodes, of_state: Nodes, state: Nodes) -> tuple[Nodes, Nodes]:
        i, f, g, o = (a + b for a, b in zip(of_input, of_state, strict=True))
        i, f, g, o = _sigmoid(i), _sigmoid(f), _tanh(g), _sigmoid(o)
        squashed = _tanh(c := f * state[1] + i * g)
        return [o * squashed, c], [i, f, g, o, squashed]

    @staticmethod
    def retreat(kept: Nodes, state: Nodes, d_next: Nodes) -> tuple[Nodes, Nodes]:
        (i, f, g, o, squashed), (d_h, d_c) = kept[:5], d_next
        d_c += d_h * o * (1 - squashed * squashed)
        d_sums = [d_c * g * i * (1 - i), d_c * state[1] * f * (1 - f), d_c * i * (1 - g * g)]
        d_sums.append(d_h * squashed * o * (1 - o))
        return d_sums * 2, [d_h * 0, d_c * f]
