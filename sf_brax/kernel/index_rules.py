"""JAX's indexing primitives.

An index known only at run time becomes a chain of selects. In a large array of constants, such as
a terrain's heights, it becomes a read from a table.
"""

import collections
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from sf_brax.kernel.arrays import Array, each, kind_of
from sf_brax.kernel.graph import Graph, Kind, Node
from sf_brax.kernel.scalar_rules import Rule
from sf_brax.kernel.tables import SharedArray

Start = Node | int
_LONGEST_CHAIN = 64  # selects keep the zeros that all rows share, which a table would hide


def _windows(
    graph: Graph, starts: Sequence[Start], lasts: Sequence[int], clamp: bool
) -> Iterator[tuple[Node, tuple[int, ...]]]:
    """Yield each corner at which a window may start, with the flag that says it does."""
    yes = graph.const(True, "b")
    options: list[list[tuple[Node, int]]] = []
    for start, last in zip(starts, lasts, strict=True):
        if isinstance(start, Node) and start.op != "const":
            start = start.clip(0, last) if clamp else start
            options.append([(start.call("eq", k), k) for k in range(last + 1)])
        else:
            k = start.attr if isinstance(start, Node) else start
            k = min(max(k, 0), last) if clamp else k
            options.append([(yes, k)] if 0 <= k <= last else [])
    for choice in itertools.product(*options):
        flag = functools.reduce(operator.and_, [flag for flag, _ in choice], yes)
        yield flag, tuple(k for _, k in choice)


def _select(flag: Node, yes: Array, no: Array) -> Array:
    if flag.op == "const":
        return yes if flag.attr else no
    chosen = [flag.where(*pair) for pair in zip(yes.flat, no.flat, strict=True)]
    return np.array(chosen, object).reshape(yes.shape)


def _box(corner: Sequence[int], sizes: Sequence[int]) -> tuple[Any, ...]:
    return (*(slice(k, k + size) for k, size in zip(corner, sizes, strict=True)), ...)


def _one_of(flags: Sequence[Node], options: Sequence[Node], fill: Node | None) -> Node:
    """At most one flag is set, and without a `fill` one is. The commonest option needs none."""
    chosen = usual = fill or collections.Counter(options).most_common(1)[0][0]
    for flag, option in zip(flags, options, strict=True):
        if option is not usual:
            chosen = flag.where(option, chosen)
    return chosen


class _Reader:
    """A reader of `x`'s windows. One out of bounds is filled, or without a `fill` moved inside."""

    def __init__(self, graph: Graph, x: Any, sizes: Sequence[int], fill: Node | None) -> None:
        self.graph, self.x, self.sizes, self.fill = graph, x, sizes, fill
        self.lasts = [whole - size for whole, size in zip(x.shape, sizes, strict=False)]

    def window(self, starts: Sequence[Start]) -> Array:
        if isinstance(x := self.x, SharedArray):
            words = (self.graph.const(x.entry + k, "i") for k in range(2))
            first, rows = (self.graph.lookup(x.buffer, word, "i") for word in words)
            lasts = [rows - self.sizes[0], *self.lasts[1:]] if x.is_whole else self.lasts
            kind: Kind = "f" if x.is_float else "i"
            return self._looked_up(x.buffer, first + x.skipped, kind, starts, lasts)
        pairs = zip(starts, self.lasts, strict=True)
        chain = math.prod(last + 1 for k, last in pairs if isinstance(k, Node) and k.op != "const")
        if chain > _LONGEST_CHAIN and self._table and self._is_varied:
            first = self.graph.const(0, "i")
            return self._looked_up(self._table, first, self.x.flat[0].kind, starts, self.lasts)
        flags, parts = [], []
        for flag, corner in _windows(self.graph, starts, self.lasts, clamp=self.fill is None):
            flags.append(flag)
            parts.append(self.x[_box(corner, self.sizes)])
        if len(flags) == 1 and flags[0].op == "const" and flags[0].attr:
            return np.asarray(parts[0], object)
        if not parts:
            return np.full(self.sizes, self.fill, object)
        columns = zip(*(part.flat for part in parts), strict=True)
        chosen = [_one_of(flags, column, self.fill) for column in columns]
        return np.array(chosen, object).reshape(parts[0].shape)

    @functools.cached_property
    def _is_varied(self) -> bool:
        """Return whether a chain would be long. Rows that all share cost nothing in one."""
        rows = collections.Counter(map(tuple, self.x.reshape(len(self.x), -1)))
        return (
            len(self.x) - max(rows.values()) > _LONGEST_CHAIN // 2 or self.lasts[0] < _LONGEST_CHAIN
        )

    @functools.cached_property
    def _table(self) -> bytes | None:
        if not self.x.size or any(node.op != "const" for node in self.x.flat):
            return None
        dtype = np.float32 if self.x.flat[0].kind == "f" else np.int32
        return np.array([node.attr for node in self.x.flat], dtype).tobytes()

    def _looked_up(
        self,
        table: bytes | int,
        first: Node,
        kind: Kind,
        starts: Sequence[Start],
        lasts: Sequence[Start],
    ) -> Array:
        graph = self.graph
        corner, inside = first, graph.const(True, "b")
        for axis, (start, last) in enumerate(zip(starts, lasts, strict=True)):
            start = start if isinstance(start, Node) else graph.const(start, "i")
            moved = start.clip(0, last)
            corner = corner + moved * math.prod(self.x.shape[axis + 1 :])
            inside = inside & moved.call("eq", start)

        def element(offset: int) -> Node:
            value = graph.lookup(table, corner + offset, "f" if kind == "f" else "i")
            value = value.call("ne", 0) if kind == "b" else value
            return value if self.fill is None else inside.where(value, self.fill)

        return each(element, np.ravel_multi_index(tuple(np.indices(self.sizes)), self.x.shape))


def _write(
    graph: Graph,
    x: Array,
    starts: Sequence[Start],
    window: Array,
    combine: Callable[[Node, Node], Node],
    clamp: bool,
) -> None:
    lasts = [whole - size for whole, size in zip(x.shape, window.shape, strict=True)]
    for flag, corner in _windows(graph, starts, lasts, clamp):
        old = x[_box(corner, window.shape)]
        new = [combine(*pair) for pair in zip(old.flat, window.flat, strict=True)]
        old[...] = _select(flag, np.array(new, object).reshape(old.shape), old)


def _starts(
    ndim: int,
    indices: Array,
    position: tuple[int, ...],
    indexed: Sequence[int],
    batched: Sequence[tuple[int, int]],
) -> list[Start]:
    starts: dict[int, Start] = dict(zip(indexed, indices[position], strict=True))
    starts.update({axis: position[index_axis] for axis, index_axis in batched})
    return [starts.get(axis, 0) for axis in range(ndim)]


def _gather(graph: Graph, eqn: Any, x: Array, indices: Array) -> Array:
    dims, aval, fill = eqn.params["dimension_numbers"], eqn.outvars[0].aval, None
    if eqn.params["mode"].name == "FILL_OR_DROP":
        value = eqn.params["fill_value"]
        fill = graph.const(math.nan if value is None else value, kind_of(aval.dtype))
    result = np.empty(aval.shape, object)
    reader = _Reader(graph, x, eqn.params["slice_sizes"], fill)
    offsets = list(dims.offset_dims)
    windows = np.moveaxis(result, offsets, list(range(-len(offsets), 0)))
    batched = list(zip(dims.operand_batching_dims, dims.start_indices_batching_dims, strict=True))
    for position in np.ndindex(indices.shape[:-1]) if result.size else ():
        starts = _starts(x.ndim, indices, position, dims.start_index_map, batched)
        window = windows[(*position, ...)]
        window[...] = reader.window(starts).reshape(window.shape)
    return result


def _scatter(combine: Callable[[Node, Node], Node]) -> Rule:
    def rule(graph: Graph, eqn: Any, x: Array, indices: Array, updates: Array) -> Array:
        dims, result = eqn.params["dimension_numbers"], x.copy()
        axes = list(dims.update_window_dims)
        windows = np.moveaxis(updates, axes, list(range(-len(axes), 0)))
        single = (*dims.inserted_window_dims, *dims.operand_batching_dims)
        batched = [
            *zip(dims.operand_batching_dims, dims.scatter_indices_batching_dims, strict=True)
        ]
        for position in np.ndindex(indices.shape[:-1]):
            starts = _starts(x.ndim, indices, position, dims.scatter_dims_to_operand_dims, batched)
            window = np.expand_dims(windows[(*position, ...)], single)
            _write(graph, result, starts, window, combine, eqn.params["mode"].name == "CLIP")
        return result

    return rule


def _dynamic_slice(graph: Graph, eqn: Any, x: Array, *starts: Array) -> Array:
    return _Reader(graph, x, eqn.params["slice_sizes"], None).window([s.item() for s in starts])


def _dynamic_update(graph: Graph, eqn: Any, x: Array, window: Array, *starts: Array) -> Array:
    result = x.copy()
    _write(graph, result, [s.item() for s in starts], window, lambda old, new: new, clamp=True)
    return result


RULES: dict[str, Rule] = {
    "gather": _gather,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update,
    "scatter": _scatter(lambda old, new: new),
    **{
        f"scatter{separator}{op}": _scatter(lambda old, new, op=op: old.call(op, new))  # type: ignore[misc]
        for op in ("add", "sub", "mul", "min", "max")
        for separator in "-_"
    },
}
