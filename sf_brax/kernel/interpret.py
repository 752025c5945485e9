"""The interpreter runs a program in NumPy, lanes side by side, and counts the operations run."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import numpy.typing as npt

from sf_brax.kernel.flatten import flatten, live_jaxpr
from sf_brax.kernel.graph import Node
from sf_brax.kernel.optimise import expand
from sf_brax.kernel.preflight import preflight
from sf_brax.kernel.program import Buffer, Program, Row
from sf_brax.kernel.schedule import Loop, Move, Step, home, schedule

Lanes = npt.NDArray[Any]
_TYPES = {"f": np.float32, "i": np.int32, "b": np.bool_}
_NUMPY = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "neg": "negative", "abs": "abs"},
    **{"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater"},
    **{"ge": "greater_equal", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"},
    **{"not": "invert", "select": "where", "copy": "copy"},
    **{name: name for name in ("sqrt", "floor", "rint", "copysign")},
}
_MEANINGS: dict[str, Callable[..., Any]] = {
    **{op: getattr(np, name) for op, name in _NUMPY.items()},
    "div": lambda x, y: (x / y).astype(x.dtype),
    "shl": lambda x, y: x << (y & 31),
    "shr": lambda x, y: (x.view(np.uint32) >> (y & 31).view(np.uint32)).view(np.int32),
    "sar": lambda x, y: x >> (y & 31),
    "to_float": lambda x: x.astype(np.float32),
    "to_int": lambda x: x.astype(np.int32),
    "as_float": lambda x: x.view(np.float32),
    "as_int": lambda x: x.view(np.int32),
}


class Interpreter:
    """An interpreter follows machine code's schedule. A loop runs while any lane needs it."""

    def __init__(self, program: Program) -> None:
        self._blocks = schedule(expand(program), 1 << 30).blocks
        self.executed: collections.Counter[Any] = collections.Counter()  # by `Node.origin`
        self._values: dict[Node | Row, Lanes] = {}

    def __call__(self, buffers: Sequence[Lanes]) -> dict[Row, Lanes]:
        """Return what is stored, given a `[row, lane]` array for each buffer that is read."""
        self._buffers, self._lanes, self._values = buffers, buffers[-1].shape[1], {}
        with np.errstate(all="ignore"):
            self._run(self._blocks)
        return {row: x for row, x in self._values.items() if isinstance(row, tuple)}

    def _value(self, node: Node) -> Lanes:
        if node.op == "const" and node not in self._values:
            self._values[node] = np.full(self._lanes, node.attr, _TYPES[node.kind])
        return self._values[home(node)]

    def _result(self, node: Node) -> Lanes:
        if node.op == "load":
            return np.broadcast_to(self._buffers[node.attr[0]][node.attr[1]], self._lanes).copy()
        arguments = [self._value(arg) for arg in node.args]
        if node.op == "lookup":
            table = self._buffers[node.attr] if isinstance(node.attr, int) else node.attr
            return np.frombuffer(table, _TYPES[node.kind]).take(arguments[0], mode="clip")
        return _MEANINGS[node.op](*arguments)  # type: ignore[no-any-return]

    def _run(self, blocks: Sequence[list[Step] | Loop]) -> None:
        for block in blocks:
            if isinstance(block, Loop):
                first, again = ([], block.body) if block.turn is None else (block.body, block.turn)
                self._run(first)
                while self._value(block.flag).any():
                    self._run([*again, *first])
                continue
            for step in block:
                if isinstance(step, Move):
                    self._values[step.target] = self._value(step.value)
                    self.executed["moves"] += 1
                else:
                    self._values[step] = self._result(step)
                    self.executed[step.origin] += 1


def interpreted(function: Callable[[Any], Any], tree: Any) -> Any:
    """Compute `jax.vmap(function)(tree)`, from floats to floats."""
    example, leaves = jax.tree.map(lambda x: x[0], tree), jax.tree.leaves(tree)
    traced, program, lanes = jax.jit(function), Program(), len(leaves[0])
    preflight(jaxpr := live_jaxpr(traced, example))
    inputs = [
        np.array(program.read(Buffer(f"in{k}", x[0].size)), object).reshape(x.shape[1:])
        for k, x in enumerate(leaves)
    ]
    outputs = flatten(program.graph, jaxpr, inputs)
    for k, x in enumerate(outputs):
        program.write(Buffer(f"out{k}", x.size), list(x.flat))
    stored = Interpreter(program)([x.reshape(lanes, x[0].size).T for x in leaves])
    results = [
        np.array([stored[k, row] for row in range(x.size)]).T.reshape(lanes, *x.shape)
        for k, x in enumerate(outputs, len(inputs))
    ]
    return jax.tree.unflatten(jax.tree.structure(jax.eval_shape(traced, example)), results)
