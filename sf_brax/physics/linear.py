"""This module solves with a symmetric positive matrix, in an order that keeps its zeros."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from sf_brax.physics.geometry import dot, only_if
from sf_brax.physics.pairs import Indices


class Update(NamedTuple):
    """An update adds `weight * outer(row, row)` to a matrix, for each of its rows."""

    rows: Array
    weights: Callable[[], Array]
    in_use: Array | None


def _updated(
    whiten: Callable[[Array], Array], update: Update, earlier: list[Array], solved: Array
) -> tuple[Array, list[Array]]:
    """Apply the Sherman-Morrison formula. The inverse is 1 less `outer(x, x)` for each known x."""
    added: list[Array] = []
    for row, weight in zip(update.rows, update.weights(), strict=True):
        moved = whitened = whiten(row)
        for each in (*earlier, *added):
            moved = moved - each * dot(each, whitened)
        share = weight / (1 + weight * abs(dot(whitened, moved)))
        solved = solved - moved * (share * dot(whitened, solved))
        added.append(moved * jnp.sqrt(share))
    return solved, added


def _factor(matrix: Array, order: Indices) -> Array:
    """Only one triangle is read, so a kernel never computes the other."""
    return jax.lax.linalg.cholesky(matrix[np.ix_(order, order)], symmetrize_input=False)


def inverse_root(matrix: Array, order: Indices) -> Array:
    """Return a `root` whose `root @ root.T` is the inverse, and which has the factor's zeros."""
    return solve_triangular(_factor(matrix, order), jnp.eye(len(order))[order], lower=True).T


def solve(matrix: Array, order: Indices, vector: Array, updates: Sequence[Update] = ()) -> Array:
    """A few `updates` cost less than the zeros that they would fill in."""
    factor = _factor(matrix, order)

    def whiten(x: Array) -> Array:
        return solve_triangular(factor, x[order], lower=True)

    solved, earlier = whiten(vector), list[Array]()
    for update in updates:
        work = functools.partial(_updated, whiten, update, earlier, solved)
        solved, added = only_if(update.in_use, work, (solved, list(jnp.zeros_like(update.rows))))
        earlier = [*earlier, *added]
    return solve_triangular(factor, solved, lower=True, trans=1)[np.argsort(order)]
