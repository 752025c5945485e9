"""Whole-program passes: constants that survive loops, dead code, and elementary functions."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from sf_brax.kernel.elementary import EXPANSIONS, EXTREMA
from sf_brax.kernel.graph import Graph, Node, Region
from sf_brax.kernel.program import Program, Row
from sf_brax.kernel.threefry import CIPHERS


def live_nodes(roots: Iterable[Node], feedback: Mapping[Row, Node] | None = None) -> set[Node]:
    """Return the nodes that `roots` need. Reading a row of `feedback` needs its stored value."""
    live: set[Node] = set()
    loops: dict[Region, Node] = {}
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node in live:
            continue
        live.add(node)
        if node.op == "out":
            loop = node.args[0]
            body = loops.setdefault(loop.attr, loop).attr
            live.add(loop)
            pending += [body.params[0], body.results[node.attr]]
            if not body.certain:
                pending.append(loop.args[node.attr])
        elif node.op == "param":
            pending += [loops[node.region].args[node.attr], node.region.results[node.attr]]
        elif node.op == "load":
            if feedback and node.attr in feedback:
                pending.append(feedback[node.attr])
        else:
            pending += node.args
    return live


@dataclass
class _Copier:
    """A copier puts the live part of a program into a new graph, which folds it again.

    A loop carry is assumed to keep its first value unless it is listed in `varying`. The copy is
    right only if making it added nothing to that set.
    """

    live: set[Node]
    loads: Callable[[Graph, Node], Node]
    expansions: Mapping[str, Callable[..., Node]]
    varying: set[Node]
    graph: Graph = field(default_factory=Graph)
    copies: dict[Node, Node] = field(default_factory=dict)

    def value(self, node: Node) -> Node:
        return self.graph.const(node.attr, node.kind) if node.op == "const" else self.copies[node]

    def region(self, region: Region) -> None:
        outs: dict[int, Node] = {}
        for node in region.nodes:
            if node not in self.live:
                continue
            self.graph.tile, self.graph.origin = node.tile, node.origin
            if node.op == "loop":
                outs = self._loop(node)
            elif node.op == "out":
                self.copies[node] = outs[node.attr]
            elif node.op == "load":
                self.copies[node] = self.loads(self.graph, node)
            elif node.op == "lookup":
                index = self.value(node.args[0])
                self.copies[node] = self.graph.lookup(node.attr, index, node.kind)
            elif node.attr is not None:
                args = [self.value(arg) for arg in node.args]
                self.copies[node] = self.graph.exchange(node.op, args, node.attr)
            else:
                args = [self.value(arg) for arg in node.args]
                expand = self.expansions.get(node.op)
                self.copies[node] = expand(*args) if expand else self.graph.op(node.op, *args)
        self.graph.tile = None

    def _loop(self, loop: Node) -> dict[int, Node]:
        body: Region = loop.attr
        outs: dict[int, Node] = {}
        carried: dict[int, Node] = {}
        for k, (init, param) in enumerate(zip(loop.args, body.params, strict=True)):
            if body.results[k] not in self.live:
                continue
            if param in self.live:
                start = self.value(init)
                steady = start.op == "const" or body.results[k] is param
                if k and steady and param not in self.varying:
                    self.copies[param] = outs[k] = start
                    continue
            elif body.certain or init not in self.live:
                start = self.graph.const(0, param.kind)
            else:
                start = self.value(init)
            carried[k] = start
        results: dict[int, Node] = {}

        def copy_body(params: list[Node]) -> list[Node]:
            self.copies.update(zip([body.params[k] for k in carried], params, strict=True))
            self.region(body)
            results.update({k: self.value(body.results[k]) for k in (*carried, *outs)})
            return [results[k] for k in carried]

        ends = self.graph.loop([*carried.values()], copy_body, lazy=body.lazy, certain=body.certain)
        self.varying.update(body.params[k] for k in outs if results[k] is not outs[k])
        for k, end in zip(carried, ends, strict=True):
            outs[k] = results[k] if body.certain and results[k].op == "const" else end
        return outs


def _same_load(graph: Graph, node: Node) -> Node:
    return graph.load(node.attr[0], node.attr[1], node.kind)


def simplify(program: Program, steady: Mapping[Row, float] | None = None) -> Program:
    """Fold the carries that never change, and drop dead code.

    `steady` holds guesses about a buffer that each call passes to the next: rows that may hold
    one value for ever. A guess that the program provably preserves is folded in.
    """
    guesses = dict(steady or {})
    live = live_nodes(program.stores.values())
    varying: set[Node] = set()

    def load(graph: Graph, node: Node) -> Node:
        if node.attr in guesses:
            return graph.const(guesses[node.attr], node.kind)
        return _same_load(graph, node)

    while True:
        known = len(varying)
        copier = _Copier(live, load, {}, varying)
        copier.region(program.graph.root)
        stores = {row: copier.value(node) for row, node in program.stores.items()}
        wrong = [
            row
            for row, value in guesses.items()
            if stores[row] is not copier.graph.const(value, stores[row].kind)
        ]
        if not wrong and len(varying) == known:
            return Program(copier.graph, program.buffers, stores)
        for row in wrong:
            del guesses[row]


def shrink_state(
    program: Program, state: int, wanted: Iterable[int] = ()
) -> tuple[Program, list[int]]:
    """Keep only the rows of a carried buffer that are `wanted` or read later, and list them."""
    carried = {row: node for row, node in program.stores.items() if row[0] == state}
    stores = {row: node for row, node in program.stores.items() if row[0] != state}
    loads = [program.graph.load(state, row, carried[state, row].kind) for row in wanted]
    live = live_nodes([*stores.values(), *loads], carried)
    kept = sorted(node.attr[1] for node in live if node.op == "load" and node.attr[0] == state)
    moved = {(state, old): (state, new) for new, old in enumerate(kept)}
    stores.update({new: carried[old] for old, new in moved.items()})

    def load(graph: Graph, node: Node) -> Node:
        buffer, row = moved.get(node.attr, node.attr)
        return graph.load(buffer, row, node.kind)

    buffers = list(program.buffers)
    buffers[state] = replace(buffers[state], rows=len(kept))
    return _copy(Program(program.graph, buffers, stores), load, {}), kept


def expand(program: Program, with_ciphers: bool = True) -> Program:
    """Rewrite elementary functions, and maybe the ciphers, as the arithmetic that computes them."""
    expansions = EXPANSIONS | (CIPHERS if with_ciphers else {})
    return _copy(_copy(program, _same_load, expansions), _same_load, EXTREMA)


def _copy(
    program: Program,
    loads: Callable[[Graph, Node], Node],
    expansions: Mapping[str, Callable[..., Node]],
) -> Program:
    live = live_nodes(program.stores.values())
    copier = _Copier(live, loads, expansions, {node for node in live if node.op == "param"})
    copier.region(program.graph.root)
    stores = {row: copier.value(node) for row, node in program.stores.items()}
    return Program(copier.graph, program.buffers, stores)
