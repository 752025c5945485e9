"""JAX's primitives that rearrange or reduce whole arrays."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sf_brax.kernel.arrays import Array, each, kind_of, lift
from sf_brax.kernel.graph import Graph, Node
from sf_brax.kernel.scalar_rules import Rule, ordered

_RUN = 8


def _broadcast(graph: Graph, eqn: Any, x: Array) -> Array:
    sizes = dict(zip(eqn.params["broadcast_dimensions"], x.shape, strict=False))
    shape = eqn.params["shape"]
    padded = [sizes.get(axis, 1) for axis in range(len(shape))] + list(x.shape[len(sizes) :])
    return np.broadcast_to(x.reshape(padded), (*shape, *x.shape[len(sizes) :]))


def _reshape(graph: Graph, eqn: Any, x: Array) -> Array:
    words = x.shape[eqn.invars[0].aval.ndim :]  # a random key has one axis more than JAX shows
    if eqn.params["dimensions"] is not None:
        x = x.transpose(eqn.params["dimensions"])
    return x.reshape((*eqn.params["new_sizes"], *words))


def _slice(graph: Graph, eqn: Any, x: Array) -> Array:
    starts, limits = eqn.params["start_indices"], eqn.params["limit_indices"]
    box: Any = (*map(slice, starts, limits, eqn.params["strides"] or [1] * len(starts)), ...)
    return np.asarray(x[box])


def _pad(graph: Graph, eqn: Any, x: Array, fill: Array) -> Array:
    padded = np.full(eqn.outvars[0].aval.shape, fill.item(), object)
    config = eqn.params["padding_config"]
    for index in np.ndindex(x.shape):
        moved = tuple(low + i * (gap + 1) for i, (low, _, gap) in zip(index, config, strict=True))
        if all(0 <= i < size for i, size in zip(moved, padded.shape, strict=True)):
            padded[moved] = x[index]
    return padded


def _iota(graph: Graph, eqn: Any) -> Array:
    numbers = np.indices(eqn.params["shape"])[eqn.params["dimension"]]
    return lift(graph, numbers.astype(eqn.params["dtype"]))


def _zeros(graph: Graph, eqn: Any) -> Array:
    aval = eqn.outvars[0].aval
    return np.full(aval.shape, graph.const(0, kind_of(aval.dtype)), object)


def _rows(x: Array, axes: Sequence[int]) -> Array:
    """Return `x` with `axes` merged into one last axis."""
    others = [axis for axis in range(x.ndim) if axis not in axes]
    sizes = [x.shape[axis] for axis in others]
    return x.transpose([*others, *axes]).reshape(*sizes, math.prod(x.shape[a] for a in axes))


def _each_row(f: Callable[[Array], Any], rows: Array) -> Array:
    result = np.empty(rows.shape[:-1], object)
    for index in np.ndindex(result.shape):
        result[index] = f(rows[index])
    return result


def _combiner(op: str, dtype: Any) -> Callable[[Node, Node], Node]:
    return ordered(op, dtype) if op in ("min", "max") else lambda x, y: x.call(op, y)


def _in_runs(combine: Callable[[Node, Node], Node], nodes: list[Node]) -> Node:
    """Each step of a chain waits for the one before. A CPU overlaps several short chains."""
    while len(nodes) > _RUN:
        nodes = [functools.reduce(combine, nodes[k : k + _RUN]) for k in range(0, len(nodes), _RUN)]
    return functools.reduce(combine, nodes)


def _reduce(op: str, empty: float) -> Rule:
    def rule(graph: Graph, eqn: Any, x: Array) -> Array:
        dtype = eqn.outvars[0].aval.dtype
        combine = _combiner(op, dtype)

        def total(row: Array) -> Node:
            return _in_runs(combine, list(row)) if row.size else graph.const(empty, kind_of(dtype))

        return _each_row(total, _rows(x, eqn.params["axes"]))

    return rule


def _cumulative(op: str) -> Rule:
    def rule(graph: Graph, eqn: Any, x: Array) -> Array:
        combine = functools.partial(each, _combiner(op, eqn.outvars[0].aval.dtype))
        axis, step = eqn.params["axis"], -1 if eqn.params["reverse"] else 1
        totals = list(itertools.accumulate(np.moveaxis(x, axis, 0)[::step], combine))
        return np.stack([np.asarray(total, object) for total in totals[::step]], axis)

    return rule


def _position_of(op: str) -> Rule:
    def rule(graph: Graph, eqn: Any, x: Array) -> Array:
        beats = ordered(op, eqn.invars[0].aval.dtype)

        def position(row: Array) -> Node:
            best, where = row[0], graph.const(0, "i")
            for k, value in enumerate(row[1:], 1):
                better = beats(value, best)
                if value.kind == "f":  # the first NaN wins
                    better = better | (value.call("ne", value) & best.call("eq", best))
                best, where = better.where(value, best), better.where(k, where)
            return where

        return _each_row(position, _rows(x, eqn.params["axes"]))

    return rule


def _split(graph: Graph, eqn: Any, x: Array) -> list[Array]:
    ends = list(itertools.accumulate(eqn.params["sizes"]))
    return np.split(x, ends[:-1], eqn.params["axis"])


def _unstack(graph: Graph, eqn: Any, x: Array) -> list[Array]:
    return list(np.moveaxis(x, eqn.params["axis"], 0))


RULES: dict[str, Rule] = {
    **dict.fromkeys(("copy", "copy_p", "stop_gradient", "name"), lambda graph, eqn, x: x),
    **dict.fromkeys(("device_put", "optimization_barrier"), lambda graph, eqn, *xs: list(xs)),
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": lambda graph, eqn, x: x.squeeze(tuple(eqn.params["dimensions"])),
    "transpose": lambda graph, eqn, x: x.transpose(eqn.params["permutation"]),
    "rev": lambda graph, eqn, x: np.flip(x, tuple(eqn.params["dimensions"])),
    "tile": lambda graph, eqn, x: np.tile(x, eqn.params["reps"]),
    "concatenate": lambda graph, eqn, *xs: np.concatenate(xs, eqn.params["dimension"]),
    "stack": lambda graph, eqn, *xs: np.stack(xs, eqn.params["axis"]),
    "unstack": _unstack,
    "split": _split,
    "slice": _slice,
    "pad": _pad,
    "iota": _iota,
    "empty": _zeros,
    "reduce_sum": _reduce("add", 0),
    "reduce_prod": _reduce("mul", 1),
    "reduce_max": _reduce("max", -math.inf),
    "reduce_min": _reduce("min", math.inf),
    "reduce_and": _reduce("and", -1),
    "reduce_or": _reduce("or", 0),
    "cumsum": _cumulative("add"),
    "cumprod": _cumulative("mul"),
    "cummax": _cumulative("max"),
    "cummin": _cumulative("min"),
    "argmax": _position_of("gt"),
    "argmin": _position_of("lt"),
}
