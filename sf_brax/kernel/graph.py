"""The compiler's intermediate form: one lane's computation as scalar operations and loops.

A value is a 32-bit float ("f"), a 32-bit word ("i") or a flag ("b"). Equal operations share one
node, and an operation that does not depend on a loop's carries is placed outside that loop.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from sf_brax.kernel import folding
from sf_brax.kernel.tables import Tables

Kind = Literal["f", "i", "b"]
Number = float | int | bool
MAX_OPERATIONS = 1_500_000  # in a graph, dead ones included


class Unsupported(Exception):
    """The function uses something that the compiler cannot translate."""


class TooLarge(Unsupported):
    """The function is past a limit of size."""


@dataclass(eq=False)
class Region:
    """The whole kernel, or the body of a loop.

    A loop runs while carry 0 is true in any lane. Whoever builds the body keeps the carries of
    finished lanes unchanged.
    """

    depth: int
    floor: Region | None = None  # nothing is hoisted out of this region
    lazy: bool = False  # often skipped, so hoisting out of it would add work
    certain: bool = False  # runs at least once in every lane
    running: Node | None = None  # the lanes whose results count, if not all
    is_open: bool = True
    nodes: list[Node] = field(default_factory=list)
    params: list[Node] = field(default_factory=list)
    results: list[Node] = field(default_factory=list)


class Node:
    """One scalar value. The arithmetic operators build further nodes."""

    __slots__ = ("args", "attr", "graph", "id", "kind", "op", "origin", "region", "tile")

    def __init__(
        self, graph: Graph, op: str, kind: Kind, args: tuple[Node, ...], attr: Any, region: Region
    ) -> None:
        self.graph, self.op, self.kind, self.args, self.attr = graph, op, kind, args, attr
        self.region, self.tile, self.origin = region, graph.tile, graph.origin
        self.id: int = graph.size
        graph.size += 1

    def call(self, op: str, *others: Node | Number) -> Node:
        """Apply `op` to this value and `others`, where plain numbers take this value's kind."""
        graph = self.graph
        rest = [x if isinstance(x, Node) else graph.const(x, self.kind) for x in others]
        return graph.op(op, self, *rest)

    def where(self, yes: Node | Number, no: Node | Number) -> Node:
        """Return `yes` where this flag is set, else `no`."""
        graph = self.graph
        kind = yes.kind if isinstance(yes, Node) else no.kind if isinstance(no, Node) else "f"
        arms = [x if isinstance(x, Node) else graph.const(x, kind) for x in (yes, no)]
        return graph.op("select", self, *arms)

    def clip(self, low: Node | Number, high: Node | Number) -> Node:
        return self.call("max", low).call("min", high)

    def __add__(self, other: Node | Number) -> Node:
        return self.call("add", other)

    def __sub__(self, other: Node | Number) -> Node:
        return self.call("sub", other)

    def __rsub__(self, other: Number) -> Node:
        return self.graph.const(other, self.kind) - self

    def __mul__(self, other: Node | Number) -> Node:
        return self.call("mul", other)

    def __truediv__(self, other: Node | Number) -> Node:
        return self.call("div", other)

    def __rtruediv__(self, other: Number) -> Node:
        return self.graph.const(other, self.kind) / self

    def __neg__(self) -> Node:
        return self.call("neg")

    def __abs__(self) -> Node:
        return self.call("abs")

    def __lt__(self, other: Node | Number) -> Node:
        return self.call("lt", other)

    def __le__(self, other: Node | Number) -> Node:
        return self.call("le", other)

    def __gt__(self, other: Node | Number) -> Node:
        return self.call("gt", other)

    def __ge__(self, other: Node | Number) -> Node:
        return self.call("ge", other)

    def __and__(self, other: Node | Number) -> Node:
        return self.call("and", other)

    def __or__(self, other: Node | Number) -> Node:
        return self.call("or", other)

    def __xor__(self, other: Node | Number) -> Node:
        return self.call("xor", other)

    def __lshift__(self, bits: int) -> Node:
        return self.call("shl", bits)

    def __rshift__(self, bits: int) -> Node:
        """Shift in zeros."""
        return self.call("shr", bits)

    def __invert__(self) -> Node:
        return self.call("not")

    __radd__, __rmul__ = __add__, __mul__


class Graph:
    """A graph builds nodes, folding constants and sharing repeated subexpressions as it goes."""

    def __init__(self, tables: Tables | None = None, first_callee: int | None = None) -> None:
        """`first_callee` is the position of the first buffer that `callees.py` describes."""
        self.size, self.tables = 0, tables or Tables()
        self._first_callee, self.callees = first_callee, list[Any]()
        self.tile: int | None = None  # marks new nodes, which are then computed in that order
        self.origin: Any = None  # marks new nodes with the code that they come from
        self.root = Region(depth=0)
        self._current = self.root
        self._shared: dict[tuple[Any, ...], Node] = {}

    def const(self, value: Any, kind: Kind) -> Node:
        value = folding.canonical(value, kind)
        key = (kind, value if value == value else "nan")
        node = self._shared.get(key)
        if node is None:
            node = self._shared[key] = Node(self, "const", kind, (), value, self.root)
        return node

    def load(self, buffer: int, row: int, kind: Kind) -> Node:
        """Load this lane's element of a buffer's row, as it was when the kernel started."""
        key = ("load", buffer, row)
        if key not in self._shared:
            self._shared[key] = Node(self, "load", kind, (), (buffer, row), self.root)
            self.root.nodes.append(self._shared[key])
        return self._shared[key]

    def op(self, op: str, *args: Node) -> Node:
        """Return the node for `op(*args)`, or something simpler with the same value."""
        known = self._shared.get(key := (op, *args))
        if known is not None and known.region.is_open:
            return known
        kind = folding.result_kind(op, args)
        for arg in args:
            if arg.op != "const":
                break
        else:
            with np.errstate(all="ignore"):
                folded = self._shared[key] = self.const(folding.evaluate(op, args), kind)
            return folded
        if op in folding.COMMUTATIVE:
            x, y = args
            if x.op == "const" or (y.op != "const" and x.id > y.id):
                args = (y, x)
        rule = folding.IDENTITIES.get(op)
        simpler = rule(*args) if rule else None
        return self._intern(op, kind, args) if simpler is None else simpler

    def lookup(self, table: bytes | int, index: Node, kind: Kind) -> Node:
        """Read a word of constant bytes, or of the uniform buffer at that position, as "f" or "i".

        The index is in range in every lane.
        """
        if index.op != "const":
            return self._intern("lookup", kind, (index,), table)
        if isinstance(table, bytes):
            return self.const(np.frombuffer(table, f"{kind}4")[index.attr], kind)
        word = self.load(table, index.attr, "i")
        return word.call("as_float") if kind == "f" else word

    def call(self, callee: Any, inputs: Sequence[Node], results: int) -> list[Node]:
        """Call native code, in the lanes whose results count."""
        if self._first_callee is None:
            raise Unsupported("it calls C MuJoCo")
        buffer, counts = self._first_callee + len(self.callees), self.const(True, "b")
        self.callees.append(callee)
        made = self.exchange("call", (self.if_running(counts), *inputs), (buffer, 0))
        rows = range(1 + len(inputs), 1 + len(inputs) + results)
        return [self.exchange("result", (made,), (buffer, row)) for row in rows]

    def exchange(self, op: str, args: Sequence[Node], row: tuple[int, int]) -> Node:
        """Return a "call", which writes its buffer from that row on, or a "result" of one."""
        return self._intern(op, "f", tuple(args), row)

    def _intern(self, op: str, kind: Kind, args: tuple[Node, ...], attr: Any = None) -> Node:
        key = (op, *args) if attr is None else (op, kind, attr, *args)
        node = self._shared.get(key)
        if node is not None and node.region.is_open:
            return node
        if self.size > MAX_OPERATIONS:
            raise TooLarge(f"it has more than {MAX_OPERATIONS:,} operations")
        region = self._current.floor or self.root
        for arg in args:
            if arg.region.depth > region.depth:
                region = arg.region
        node = self._shared[key] = Node(self, op, kind, args, attr, region)
        region.nodes.append(node)
        return node

    def loop(
        self,
        inits: Sequence[Node],
        body: Callable[[list[Node]], Sequence[Node]],
        *,
        lazy: bool = False,
        certain: bool = False,
    ) -> list[Node]:
        """Replace the carries by `body(carries)` while the first is true in any lane."""
        outer = self._current
        region = Region(outer.depth + 1, outer.floor, lazy, certain)
        if lazy:
            region.floor = region
        region.params = [Node(self, "param", x.kind, (), k, region) for k, x in enumerate(inits)]
        region.running = outer.running if certain else region.params[0]
        self._current = region
        region.results = list(body(list(region.params)))
        self._current, region.is_open = outer, False
        loop = Node(self, "loop", "b", tuple(inits), region, outer)
        outs = [Node(self, "out", x.kind, (loop,), k, outer) for k, x in enumerate(inits)]
        outer.nodes += [loop, *outs]
        return outs

    def if_running(self, flag: Node) -> Node:
        """Clear `flag` in lanes that an enclosing loop ignores, lest they prolong an inner one."""
        running = self._current.running
        return flag if running is None else flag & running

    def repeat(
        self, count: int, inits: Sequence[Node], body: Callable[[list[Node]], Sequence[Node]]
    ) -> list[Node]:
        """Apply `body` to the carries `count` times, where `count` is at least 1."""

        def counted(carries: list[Node]) -> list[Node]:
            done = carries[1] + 1
            return [done < count, done, *body(carries[2:])]

        start = [self.const(True, "b"), self.const(0, "i"), *inits]
        return self.loop(start, counted, certain=True)[2:]

    def when(
        self, flag: Node, otherwise: Sequence[Node], body: Callable[[], Sequence[Node]]
    ) -> list[Node]:
        """Return `body()` where `flag` is set, else `otherwise`. It runs only if a lane has it."""

        def once(carries: list[Node]) -> list[Node]:
            chosen = [carries[0].where(*pair) for pair in zip(body(), carries[1:], strict=True)]
            return [self.const(False, "b"), *chosen]

        return self.loop([self.if_running(flag), *otherwise], once, lazy=True)[1:]
