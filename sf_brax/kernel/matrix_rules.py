"""JAX's matrix products and solvers, written out in full so that known zeros cost nothing."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sf_brax.kernel.arrays import Array, kind_of
from sf_brax.kernel.graph import Graph, Node
from sf_brax.kernel.scalar_rules import Rule, converted

Matrix = list[list[Node]]
_TILE, _LONG_SUM = 4, 8


def _dot(zero: Node, xs: Sequence[Node], ys: Sequence[Node]) -> Node:
    total = zero
    for x, y in zip(xs, ys, strict=True):
        if x is not zero and y is not zero:
            total = total + x * y
    return total


def _less(total: Node, xs: Sequence[Node], ys: Sequence[Node]) -> Node:
    """Subtract product by product, so that each is one fused instruction."""
    zero = total.graph.const(0, "f")
    for x, y in zip(xs, ys, strict=True):
        if x is not zero and y is not zero:
            total = total - x * y
    return total


def _product(graph: Graph, zero: Node, rows: Matrix, columns: Matrix) -> Matrix:
    """Long sums advance together in tiles, which stay in registers and share their loads."""
    if not rows or len(rows[0]) < _LONG_SUM:
        return [[_dot(zero, row, column) for column in columns] for row in rows]
    sums = [[zero] * len(columns) for _ in rows]
    for down, across in itertools.product(_spans(len(rows)), _spans(len(columns))):
        graph.tile = graph.size
        for k, i, j in itertools.product(range(len(rows[0])), down, across):
            if rows[i][k] is not zero and columns[j][k] is not zero:
                sums[i][j] += rows[i][k] * columns[j][k]
    graph.tile = None
    return sums


def _spans(count: int) -> list[range]:
    return [range(start, min(start + _TILE, count)) for start in range(0, count, _TILE)]


def _dot_general(graph: Graph, eqn: Any, x: Array, y: Array) -> Array:
    (x_summed, y_summed), (x_batch, y_batch) = eqn.params["dimension_numbers"]
    dtype = eqn.outvars[0].aval.dtype
    zero = graph.const(0, kind_of(dtype))
    x, y = (converted(a, var.aval.dtype, dtype) for a, var in zip((x, y), eqn.invars, strict=True))

    def matrices(a: Array, batch: Sequence[int], summed: Sequence[int]) -> Any:
        free = [axis for axis in range(a.ndim) if axis not in (*batch, *summed)]
        sizes = [math.prod(a.shape[axis] for axis in axes) for axes in (batch, free, summed)]
        return a.transpose([*batch, *free, *summed]).reshape(sizes).tolist()

    pairs = zip(matrices(x, x_batch, x_summed), matrices(y, y_batch, y_summed), strict=True)
    sums = [_product(graph, zero, rows, columns) for rows, columns in pairs]
    return np.array(sums, object).reshape(eqn.outvars[0].aval.shape)


def _cholesky(graph: Graph, eqn: Any, a: Array) -> Array:
    zero = graph.const(0, "f")
    lower = np.full(a.shape, zero, object)
    for batch in np.ndindex(a.shape[:-2]):
        factor = lower[batch]
        for i, j in zip(*np.tril_indices(a.shape[-1]), strict=True):
            rest = _less(a[batch][i, j], list(factor[i, :j]), list(factor[j, :j]))
            factor[i, j] = rest.call("sqrt") if i == j else rest * (1 / factor[j, j])
    return lower


def _triangular_solve(graph: Graph, eqn: Any, a: Array, b: Array) -> Array:
    zero, left, lower = graph.const(0, "f"), eqn.params["left_side"], eqn.params["lower"]
    if eqn.params["transpose_a"] == left:  # `x @ a = b` is solved as `a.T @ x.T = b.T`
        a, lower = a.swapaxes(-1, -2), not lower
    vector = b.ndim < a.ndim
    columns = b[..., None, :] if vector else b.swapaxes(-1, -2) if left else b
    solved = np.full(columns.shape, zero, object)
    size = a.shape[-1]
    for index in np.ndindex(columns.shape[:-1]):
        matrix, x = a[index[:-1]], solved[index]
        for i in range(size) if lower else reversed(range(size)):
            order = slice(None, None, 1 if lower else -1)  # the newest of `x` is waited for last
            rest = _less(columns[index][i], list(matrix[i, order]), list(x[order]))
            x[i] = rest if eqn.params["unit_diagonal"] else rest * (1 / matrix[i, i])
    return solved[..., 0, :] if vector else solved.swapaxes(-1, -2) if left else solved


RULES: dict[str, Rule] = {
    "dot_general": _dot_general,
    "cholesky": _cholesky,
    "triangular_solve": _triangular_solve,
}
