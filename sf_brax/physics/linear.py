"""This module solves with a symmetric positive matrix, in an order that keeps its zeros."""

import jax
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_solve

from sf_brax.physics.pairs import Indices


def solve(matrix: Array, order: Indices, vector: Array) -> Array:
    """Only one triangle is read, so a kernel never computes the other."""
    factor = jax.lax.linalg.cholesky(matrix[np.ix_(order, order)], symmetrize_input=False)
    solved: Array = cho_solve((factor, True), vector[order])[np.argsort(order)]
    return solved
