"""A kernel before code generation: its buffers, and the value stored in each output row."""

from dataclasses import dataclass, field
from typing import Literal

from sf_brax.kernel.graph import Graph, Node

Row = tuple[int, int]  # a buffer's position among the arguments, and a row of it


@dataclass(frozen=True)
class Buffer:
    """One argument of a kernel: `[rows, lanes]`, or `[rows]` if all lanes share it."""

    name: str
    rows: int
    dtype: Literal["float32", "int32", "bfloat16"] = "float32"
    uniform: bool = False


@dataclass
class Program:
    """Every load happens before any store, so a buffer may be both read and written."""

    graph: Graph = field(default_factory=Graph)
    buffers: list[Buffer] = field(default_factory=list)
    stores: dict[Row, Node] = field(default_factory=dict)

    def read(self, buffer: Buffer) -> list[Node]:
        index = self._position(buffer)
        kind: Literal["i", "f"] = "i" if buffer.dtype == "int32" else "f"
        return [self.graph.load(index, row, kind) for row in range(buffer.rows)]

    def write(self, buffer: Buffer, values: list[Node]) -> None:
        index = self._position(buffer)
        for row, value in zip(range(buffer.rows), values, strict=True):
            self.stores[index, row] = value

    def _position(self, buffer: Buffer) -> int:
        if buffer not in self.buffers:
            self.buffers.append(buffer)
        return self.buffers.index(buffer)
