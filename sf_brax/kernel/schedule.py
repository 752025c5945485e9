"""A schedule orders a program's operations, cuts them into chunks, and gives values slots.

LLVM's time grows faster than a function's size. Chunks become separate functions that pass values
through scratch memory, which keeps compilation linear. With far more live values than registers,
most of those values would be spilled anyway.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from sf_brax.kernel.eager import with_early_last_uses
from sf_brax.kernel.graph import Node, Region
from sf_brax.kernel.optimise import live_nodes
from sf_brax.kernel.program import Program, Row


@dataclass(frozen=True)
class Move:
    """A move writes `value` to a loop's carry, or to a row of a buffer."""

    target: Node | Row
    value: Node


Step = Node | Move


@dataclass
class Loop:
    flag: Node
    body: list[list[Step] | Loop]
    # With one, the body runs at least once, `flag` is tested after it, and this runs between.
    turn: list[list[Step] | Loop] | None = None


@dataclass
class Schedule:
    blocks: list[list[Step] | Loop]
    slots: dict[Node, int] = field(default_factory=dict)
    slot_count: int = 0


def home(node: Node) -> Node:
    """Return the node whose slot holds this value: a loop's output lives in its carry."""
    return node.args[0].attr.params[node.attr] if node.op == "out" else node


def operands(step: Step) -> tuple[Node, ...]:
    return (step.value,) if isinstance(step, Move) else step.args


class _Orderer:
    def __init__(self, program: Program, chunk: int) -> None:
        self.live = live_nodes(program.stores.values())
        self.chunk = chunk
        self.outputs = {home(node) for node in self.live if node.op == "out"}
        self.needed = {home(node) for node in self.live if node.op in ("out", "param")}

    def _carries(self, body: Region) -> list[int]:
        return [k for k, param in enumerate(body.params) if param in self.needed]

    def _inits(self, loop: Node) -> list[Move]:
        body = loop.attr
        read = [k for k in self._carries(body) if not body.certain or body.params[k] in self.live]
        return [Move(body.params[k], loop.args[k]) for k in read]

    def _inputs(self, node: Node) -> list[Node]:
        """Return what must come before `node`; for a loop, all that it reads from outside."""
        if node.op != "loop":
            return list(node.args)
        body = node.attr
        used = [x for inner in body.nodes if inner in self.live for x in self._inputs(inner)]
        used += [body.results[k] for k in self._carries(body)]
        return [move.value for move in self._inits(node)] + [
            x for x in used if x.region is not body
        ]

    def _tiles(self, region: Region) -> dict[Node, list[Node]]:
        """Map each node of a tile to all of them. As neighbours, they can be computed at once."""
        live = (node for node in region.nodes if node in self.live)
        runs = [list(run) for tile, run in groupby(live, lambda x: x.tile) if tile is not None]
        return {node: run for run in runs for node in run}

    def _depth_first(self, region: Region, roots: list[Node], seen: set[Node]) -> Iterator[Node]:
        """Compute each value just before its first use, which keeps few values alive."""
        tiles = self._tiles(region)
        stack: list[Node | list[Node]] = list(reversed(roots))
        while stack:
            node = stack.pop()
            if isinstance(node, list):  # its inputs are done
                yield from node
            elif node not in seen and node.region is region and node.op not in ("const", "param"):
                group = tiles.get(node) or [node]
                seen.update(group)
                stack.append(group)
                for member in reversed(group):
                    stack += reversed(self._inputs(member))

    def blocks(self, region: Region, moves: list[Move]) -> list[list[Step] | Loop]:
        return self._chunked(list(self._steps(region, moves, set(), _made(region, moves))))

    def _steps(
        self, region: Region, moves: list[Move], seen: set[Node], last: Sequence[Step] = ()
    ) -> Iterator[Step | Loop]:
        """Yield all that these moves need, but for what has been `seen`, and the `last` steps."""
        roots = [move.value for move in moves]
        order = list(self._depth_first(region, roots, seen))
        order = with_early_last_uses(order, self._inputs, roots)
        following = self._places(order, last)
        for node in order:
            if node.op == "loop":
                yield from self._inits(node)
                yield from self._loop(node.attr)
            elif node.op != "out":
                yield node
            yield from following.get(node, ())
        yield from following.get(None, ())

    def _places(self, order: list[Node], last: Sequence[Step]) -> dict[Node | None, list[Step]]:
        """Group steps by the node that they follow. Those of `None` follow all.

        A carry takes its next value as soon as nothing reads the old one, which saves a spill.
        """
        place = {node: k for k, node in enumerate(order)}
        read = {x: k for k, node in enumerate(order) for x in self._inputs(node) if x.op == "param"}
        copied = {step.args[0] for step in last if isinstance(step, Node)}
        following: dict[Node | None, list[Step]] = {}
        for step in last:
            after: Node | None = None
            match step:
                case Move(Node() as carry, value) if value in place and carry not in copied:
                    after = order[max(place[value], read.get(carry, 0))]
            following.setdefault(after, []).append(step)
        return following

    def _loop(self, body: Region) -> Iterator[Step | Loop]:
        """What only the outputs of a counted loop need, such as sensors, follows its last turn."""
        ends = [Move(body.params[k], body.results[k]) for k in self._carries(body)]
        passed_on = [move for move in ends if move.target in self.live]
        if not body.certain or len(passed_on) == len(ends):
            yield Loop(body.params[0], self.blocks(body, ends))
            return
        seen: set[Node] = set()
        steps = self._chunked(list(self._steps(body, passed_on, seen)))
        yield Loop(body.results[0], steps, self._chunked(_made(body, passed_on)))
        wanted = [move for move in ends if move.target in self.outputs]
        yield from self._steps(body, wanted, seen, _made(body, wanted))

    def _chunked(self, steps: Sequence[Step | Loop]) -> list[list[Step] | Loop]:
        blocks: list[list[Step] | Loop] = []
        for step in steps:
            if isinstance(step, Loop):
                blocks.append(step)
            elif blocks and isinstance(last := blocks[-1], list) and len(last) < self.chunk:
                last.append(step)
            else:
                blocks.append([step])
        return blocks


def _made(region: Region, moves: list[Move]) -> list[Step]:
    """Return steps that make these moves as if all were made at once."""
    copies: list[Step] = []
    last: list[Step] = []
    for move in moves:
        value = move.value
        if value is move.target:
            continue
        if value.op == "param" and value.region is region:  # another move may overwrite it
            value = Node(value.graph, "copy", value.kind, (value,), None, region)
            copies.append(value)
        last.append(Move(move.target, value))
    return copies + last


def _lifetimes(blocks: list[list[Step] | Loop]) -> dict[Node, list[int]]:
    """Return the first and last chunk that need each value's slot, if it needs one."""
    born: dict[Node, int] = {}
    spans: dict[Node, list[int]] = {}
    clock = 0

    def walk(blocks: list[list[Step] | Loop]) -> set[Node]:
        nonlocal clock
        touched: set[Node] = set()
        for block in blocks:
            clock += 1
            if isinstance(block, Loop):
                start = clock
                for param in block.flag.region.params:
                    born.setdefault(param, start)
                inner = walk(block.body)
                if block.turn is not None:
                    spans[block.flag] = [born[block.flag], clock + 1]
                    inner |= walk(block.turn)
                inner = {node for node in inner | {block.flag} if born[node] <= start}
                for node in inner:  # the next iteration reads it again
                    spans[node] = [born[node], clock]
                touched |= inner
                continue
            for step in block:
                used = [home(x) for x in operands(step) if x.op != "const"]
                if isinstance(step, Node):
                    born[step] = clock
                elif isinstance(step.target, Node):
                    born.setdefault(step.target, clock)
                    used.append(step.target)
                for node in used:
                    if born[node] != clock or node.op == "param":
                        spans[node] = [born[node], clock]
                        touched.add(node)
        return touched

    walk(blocks)
    return spans


def schedule(program: Program, chunk: int) -> Schedule:
    """Order an expanded program, in chunks of at most `chunk` operations."""
    orderer = _Orderer(program, chunk)
    moves = [Move(row, node) for row, node in program.stores.items()]
    result = Schedule(orderer.blocks(program.graph.root, moves))
    spans = _lifetimes(result.blocks)
    events = [(first, False, node.id, node) for node, (first, _) in spans.items()]
    events += [(last, True, node.id, node) for node, (_, last) in spans.items()]
    free: list[int] = []
    for _, is_end, _, node in sorted(events):
        if is_end:
            free.append(result.slots[node])
        elif free:
            result.slots[node] = free.pop()
        else:
            result.slots[node] = result.slot_count
            result.slot_count += 1
    return result
