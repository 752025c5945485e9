"""JAX's indexing primitives. An index known only at run time becomes a chain of selects."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from sf_brax.kernel.arrays import Array, kind_of
from sf_brax.kernel.graph import Graph, Node
from sf_brax.kernel.scalar_rules import Rule

Start = Node | int


def _windows(
    graph: Graph, starts: Sequence[Start], lasts: Sequence[int], clamp: bool
) -> Iterator[tuple[Node, tuple[int, ...]]]:
    """Each corner at which a window may start, with the flag that says it does."""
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


def _read(
    graph: Graph, x: Array, starts: Sequence[Start], sizes: Sequence[int], fill: Node | None
) -> Array:
    """A window of `x`. Out of bounds, it is filled, or without a `fill` moved inside."""
    lasts = [whole - size for whole, size in zip(x.shape, sizes, strict=False)]
    window = None if fill is None else np.full(sizes, fill, object)
    for flag, corner in _windows(graph, starts, lasts, clamp=fill is None):
        part = x[_box(corner, sizes)]
        window = part if window is None else _select(flag, part, window)
    assert window is not None
    return window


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
    offsets = list(dims.offset_dims)
    windows = np.moveaxis(result, offsets, list(range(-len(offsets), 0)))
    batched = list(zip(dims.operand_batching_dims, dims.start_indices_batching_dims, strict=True))
    for position in np.ndindex(indices.shape[:-1]) if result.size else ():
        starts = _starts(x.ndim, indices, position, dims.start_index_map, batched)
        window = windows[(*position, ...)]
        window[...] = _read(graph, x, starts, eqn.params["slice_sizes"], fill).reshape(window.shape)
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
    return _read(graph, x, [start.item() for start in starts], eqn.params["slice_sizes"], None)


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
