"""A recurrent cell runs over a chunk of whole sequences: a product and a routine for each step.

A sample's row holds its gates' sums from the input, those from the state, and the state before it,
each part as wide as the cell. The sums are overwritten by what the cell keeps for its gradient, and
then by their own gradients. All of this is in float32, and only the products round.
"""

import ctypes
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from sf_brax.kernel.emit import Module
from sf_brax.kernel.graph import Node
from sf_brax.kernel.native import Step
from sf_brax.kernel.target import Target
from sf_brax.nn.layers.layer import padded
from sf_brax.nn.layers.recurrent import Cell, Core
from sf_brax.nn.native.calls import call, library_call, strides
from sf_brax.nn.native.product import Finish
from sf_brax.nn.native.routine import Columns, Routine
from sf_brax.nn.recurrence import Memory

Multiply = Callable[[Tensor, Tensor, Tensor, Finish], list[Step]]  # `a`, weights and the result


class _StepWriter:
    """The routine is `run(x, y, state, ended, biases, other_biases, state_row, ended_row, x_row,
    y_row, rows, columns)`. `x` has the samples' rows of one step, and `y` the cell's outputs.
    """

    def __init__(self, core: type[Core], target: Target) -> None:
        self.core, self.code = core, Routine(target, target.width)
        self.biases = [*self.parts("%biases", core.gates), *self.parts("%others", core.gates)]

    def parts(self, row: str, count: int) -> list[str]:
        return [self.code.at(row, self.code.times("%columns", 4 * k)) for k in range(count)]

    def vectors(self) -> Iterator[tuple[Columns, list[str], str, list[str], str]]:
        """The loop gives the parts of `x`, `y`, the parts of `state`, and whether a row ended."""
        code, core = self.code, self.core
        with code.counting(0, "%rows") as row:
            x, y = code.rows_at(row)
            state = self.parts(code.at("%state", code.times(row, "%state_row")), core.parts)
            ended = code.read_one(code.at("%ended", code.times(row, "%ended_row")))
            own = self.parts(x, 2 * core.gates + core.parts)
            for at in code.across("%columns"):
                yield at, own, y, state, ended

    def module(self) -> Module:
        pointers = ["state", "ended", "biases", "others"]
        return self.code.row_module(pointers, ["state_row", "ended_row"])


@dataclass(frozen=True)
class CellForward:
    """`state` gets the next step's, which is zero where an episode has ended."""

    core: type[Core]

    def module(self, target: Target) -> Module:
        writer, core = _StepWriter(self.core, target), self.core
        count = 2 * core.gates

        def step(ended: Node, *values: Node) -> list[Node]:
            biases, own = values[:count], values[count:]
            sums = [x + bias for x, bias in zip(own, biases, strict=False)]
            state, kept = core.advance(sums[: core.gates], sums[core.gates :], own[count:])
            return [state[0], *(x * (1 - ended) for x in state), *kept]

        for at, own, y, state, ended in writer.vectors():
            results = writer.code.compute_all(step, ended, *map(at.read, writer.biases + own))
            for place, value in zip([y, *state, *own], results, strict=False):
                at.write(place, value)
        return writer.module()


@dataclass(frozen=True)
class CellBackward:
    """`y`, `state` and the biases are gradients. `state` lacks the part that a product adds."""

    core: type[Core]

    def module(self, target: Target) -> Module:
        writer, core = _StepWriter(self.core, target), self.core
        count = 2 * core.gates

        def step(ended: Node, d_output: Node, *values: Node) -> list[Node]:
            totals, own, later = values[:count], values[count : -core.parts], values[-core.parts :]
            first, *others = (x * (1 - ended) for x in later)
            d_sums, d_state = core.retreat(own[:count], own[count:], [first + d_output, *others])
            return [*(a + b for a, b in zip(totals, d_sums, strict=True)), *d_sums, *d_state]

        for at, own, y, state, ended in writer.vectors():
            inputs = map(at.read, [y, *writer.biases, *own, *state])
            results = writer.code.compute_all(step, ended, *inputs)
            for place, value in zip([*writer.biases, *own[:count], *state], results, strict=True):
                at.write(place, value)
        return writer.module()


@dataclass(frozen=True)
class Transposition:
    """The routine sets `y` to the transpose of `x`, whose `rows` and `columns` are given."""

    def module(self, target: Target) -> Module:
        code = Routine(target, target.width)
        with (
            code.counting(0, "%rows", code.width) as top,
            code.counting(0, "%columns", code.width) as first,
        ):
            inside = Columns(code, first, code.first_lanes(code.minus("%columns", first)))
            rows = (
                code.least(code.plus(top, k), code.minus("%rows", 1)) for k in range(code.width)
            )
            square = [inside.read(code.rows_at(row)[0]) for row in rows]
            out = Columns(code, top, code.first_lanes(code.minus("%rows", top)))
            for row, values in code.turned(square, first, code.minus("%columns", 1)):
                out.write(code.rows_at(row)[1], values)
        return code.row_module([], [])


class Unrolled:
    """These are one thread's buffers and steps for a cell."""

    def __init__(self, cell: Cell, chunk: int, multiply: Multiply, target: Target) -> None:
        self._cell, self._multiply, self._target = cell, multiply, target
        self._core, gates, state = type(cell.core), cell.gates_size, cell.state_size
        self._rows = torch.zeros(chunk, padded(2 * gates + state) | 16)
        self.of_input, self.of_state = self._rows[:, :gates], self._rows[:, gates : 2 * gates]
        self._before = self._rows[:, 2 * gates : 2 * gates + state]
        self.last_output = self._before[:, : cell.outputs]
        # For each sequence: its last state, and then the gradient of each one before that.
        self._carried = torch.zeros(chunk, padded(state) | 16)
        self._never_ended = torch.zeros(1).expand(chunk)

    def _transposed(self, x: Tensor, y: Tensor) -> Step:
        return call(Transposition(), self._target, x, y, strides(x)[0], strides(y)[0], *x.shape)

    def _step(
        self, routine: CellForward | CellBackward, t: int, memory: Memory, *tensors: Tensor
    ) -> Step:
        y, state, *biases = tensors
        x, y = self._rows[t :: memory.steps], y[t :: memory.steps]
        ended = self._never_ended
        if memory.ended is not None and t + 1 < memory.steps:
            ended = memory.ended[t :: memory.steps]
        sizes = *(strides(each)[0] for each in (state, ended, x, y)), *y.shape
        return call(routine, self._target, x, y, state, ended, *biases, *sizes)

    def forward(
        self, weights: Tensor, x: Tensor, out: Tensor, memory: Memory, advance: bool
    ) -> list[Step]:
        """With `advance`, the memory's starts become the states after the last step."""
        of_input, of_state, *biases = self._cell.named(weights).values()
        starts, rows, period = memory.starts[self._cell.state], len(x), memory.steps
        last = self._carried[: starts.shape[1], : len(starts)]
        steps = self._multiply(x, of_input.T, self.of_input[:rows], "store")
        steps.append(self._transposed(starts, self._before[::period]))
        for t in range(period):
            now, state = slice(t, rows, period), self._before[t + 1 :: period]
            steps += self._multiply(self.last_output[now], of_state.T, self.of_state[now], "store")
            tensors = out, state if t + 1 < period else last, *biases
            steps.append(self._step(CellForward(self._core), t, memory, *tensors))
        return steps + [self._transposed(last, starts)] * advance

    def backward(self, weights: Tensor, d_out: Tensor, memory: Memory, sums: Tensor) -> list[Step]:
        """The steps leave the gates' gradients, and add the biases' to `sums`."""
        _, of_state, *_ = self._cell.named(weights).values()
        _, _, *d_biases = self._cell.named(sums).values()
        d_state, period = self._carried[: memory.starts.shape[1]], memory.steps
        steps: list[Step] = [library_call(ctypes.memset, d_state, 0, d_state.nbytes)]
        for t in reversed(range(period)):
            steps.append(self._step(CellBackward(self._core), t, memory, d_out, d_state, *d_biases))
            if t:
                d_sums = self.of_state[t : len(d_out) : period]
                steps += self._multiply(d_sums, of_state, d_state[:, : self._cell.outputs], "add")
        return steps
