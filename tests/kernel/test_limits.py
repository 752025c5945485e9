"""What is too large or unknown is refused before the slow work starts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from sf_brax.kernel import flatten, graph
from sf_brax.kernel.graph import Unsupported
from sf_brax.kernel.preflight import preflight
from tests.kernel.compare import as_program, in_jax, in_kernel, normal


def elements(f, *shape):
    return preflight(jax.make_jaxpr(f)(np.zeros(shape, np.float32)))


def test_products_and_unrolled_scans_count_in_full_and_loops_once():
    assert elements(lambda x: x @ x, 7, 7) == 7**3
    assert elements(lambda x: lax.scan(lambda c, _: (c @ c, None), x, length=9)[0], 7, 7) == 7**3
    assert elements(lambda x: lax.scan(lambda c, _: (c @ c, c), x, length=9), 7, 7) == 9 * 7**3


@pytest.mark.parametrize("reverse", [False, True])
def test_a_long_body_that_takes_slices_stays_a_loop(reverse, monkeypatch):
    def scanned(x):
        def turn(carry, slices):
            return jnp.sin(carry) * slices[0] + slices[1], None

        return lax.scan(turn, x[:2], (x.reshape(3, 2), jnp.arange(3.0)), reverse=reverse)[0]

    unrolled = elements(scanned, 6)
    monkeypatch.setattr(flatten, "_LONG_BODY", 2)
    assert elements(scanned, 6) < unrolled
    np.testing.assert_allclose(in_kernel(scanned, x := normal(6)), in_jax(scanned, x), atol=1e-5)


def test_too_many_elements_are_refused():
    with pytest.raises(Unsupported, match="8,000,000 array elements, and the limit is 5,000,000"):
        elements(lambda x: x @ x, 200, 200)


def test_an_unknown_primitive_is_found_in_a_branch_of_a_loop():
    def f(x):
        return lax.fori_loop(0, 3, lambda i, s: lax.cond(s > 0, lax.lgamma, jnp.sin, s), x)

    with pytest.raises(Unsupported, match="'lgamma'"):
        elements(f)


def test_flattening_stops_at_the_limit(monkeypatch):
    monkeypatch.setattr(graph, "MAX_OPERATIONS", 1000)
    as_program(lambda x: jnp.outer(x, x), 30)
    with pytest.raises(Unsupported, match="more than 1,000 operations"):
        as_program(lambda x: jnp.outer(x, x), 50)
