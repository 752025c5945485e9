"""JAX's `sort` and `top_k`, as insertion by selects: `n * k` steps for the first `k` of `n`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sf_brax.kernel.arrays import Array, lift
from sf_brax.kernel.graph import Graph, Node
from sf_brax.kernel.scalar_rules import Rule, ordered

Item = tuple[Node, ...]  # one element of each of the arrays that move together
Before = Callable[[Item, Item], Node]


def _choose(flag: Node, yes: Item, no: Item) -> Item:
    return tuple(flag.where(*pair) for pair in zip(yes, no, strict=True))


def _first(items: Sequence[Item], count: int, before: Before) -> list[Item]:
    """Return the first `count` items in order. Equal ones keep the order in which they came."""
    kept: list[Item] = []
    for item in items:
        displaced = item
        for k, old in enumerate(kept):
            earlier = before(item, old)
            kept[k], displaced = _choose(earlier, displaced, old), _choose(earlier, old, item)
        if len(kept) < count:
            kept.append(displaced)
    return kept


def _along(axis: int, arrays: Sequence[Array], count: int, before: Before) -> list[Array]:
    rows = [np.moveaxis(x, axis, -1) for x in arrays]
    results = np.empty((len(rows), *rows[0].shape[:-1], count), object)
    for index in np.ndindex(rows[0].shape[:-1]):
        items = list(zip(*[row[index] for row in rows], strict=True))
        for k, item in enumerate(_first(items, count, before)):
            results[(..., *index, k)] = item
    return [np.moveaxis(result, -1, axis) for result in results]


def _less(x: Node, y: Node, dtype: Any) -> Node:
    """A NaN counts as the largest number, whatever its sign."""
    if x.kind == "f":
        return x.call("eq", x) & ~(x >= y)
    return ordered("lt", dtype)(x, y)


def _sort(graph: Graph, eqn: Any, *arrays: Array) -> list[Array]:
    axis, keys = eqn.params["dimension"], eqn.invars[: eqn.params["num_keys"]]

    def before(a: Item, b: Item) -> Node:
        earlier = graph.const(False, "b")
        for x, y, key in reversed(list(zip(a, b, keys, strict=False))):
            earlier = _less(x, y, key.aval.dtype) | (~_less(y, x, key.aval.dtype) & earlier)
        return earlier

    return _along(axis, arrays, arrays[0].shape[axis], before)


def _top_k(graph: Graph, eqn: Any, x: Array) -> list[Array]:
    axis, dtype = eqn.params.get("axis", -1), eqn.invars[0].aval.dtype
    positions = lift(graph, np.indices(x.shape, np.int32)[axis])
    return _along(axis, [x, positions], eqn.params["k"], lambda a, b: _less(b[0], a[0], dtype))


RULES: dict[str, Rule] = {"sort": _sort, "top_k": _top_k}
