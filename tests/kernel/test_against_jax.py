"""The compiler against JAX itself: primitive by primitive, and on seeded random programs."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax import lax
from jax.scipy.spatial.transform import Rotation

from sf_brax.kernel import emit
from sf_brax.kernel.binary import compile_program
from sf_brax.kernel.graph import Unsupported
from sf_brax.kernel.interpret import interpreted
from sf_brax.kernel.optimise import live_nodes
from sf_brax.kernel.target import CUDA
from tests.kernel.compare import as_program, assemble, flat, in_jax, in_kernel, normal, ptxas


def index(x, n=6):
    """Data-dependent, and sometimes out of bounds."""
    return (x * n / 2 + n / 2).astype(jnp.int32)


def key(x):
    return lax.bitcast_convert_type(x[:2], jnp.uint32)


def positive_definite(x):
    return x.reshape(3, 2) @ x.reshape(3, 2).T + jnp.eye(3)


def triangular(x, left, lower, transpose):
    a, b = positive_definite(x), x.reshape((3, 2) if left else (2, 3))
    return lax.linalg.triangular_solve(a, b, left_side=left, lower=lower, transpose_a=transpose)


def halve_until_small(x):
    return lax.while_loop(lambda s: s[0] > 0.1, lambda s: (s[0] / 2, s[1] + 1), (abs(x[0]) * 9, 0))


TERRAIN = np.random.default_rng(0).normal(size=(12, 30)).astype(np.float32)


def look_up(x):
    heights, rows, columns = jnp.asarray(TERRAIN), index(x[:3], 12), index(x[3:], 30)
    return (
        [table[rows, columns] for table in (heights, heights > 0, (heights * 99).astype(int))],
        heights.at[rows, columns].get(mode="fill", fill_value=-7),
        heights.reshape(3, 120)[1, index(x[0], 120)],
        lax.dynamic_slice(heights, (rows[0], columns[0]), (2, 3)),
    )


def tiled_products(x):
    """Ragged tiles, with zeros, in a loop from which the products of `a`'s rows can be hoisted."""
    a = jnp.sin(jnp.outer(jnp.tile(x, 2)[:9], np.arange(1, 10))) * (TERRAIN[:9, :9] > -1) / 3
    return lax.fori_loop(
        0, 2, lambda i, s: a @ a.at[:2, :5].set(s[:2] * 2)[:, :5], a[:, :5]
    ), a @ a[0]


def nested_searches(x):
    """A solver's shape: a loop whose body may search, each for as long as its own lane needs."""

    def improve(s):
        found = lax.cond(s[0] > 1, lambda: halve_until_small(s[0][None])[1], lambda: 0)
        return s[0] * 0.6, s[1] + found

    return lax.while_loop(lambda s: s[0] > 0.4, improve, (x[0] * 4, 0))


CASES = {
    "rearranging": lambda x: (
        jnp.pad(x.reshape(2, 3).T[::-1], ((1, 0), (0, 2)), constant_values=4),
        jnp.tile(x[1:5:2], 2),
        lax.pad(x, 1.0, [(-1, 2, 1)]),
        jnp.roll(x, 2),
        jnp.split(x, [1, 4]),
    ),
    "reductions": lambda x: (
        [f(x.reshape(2, 3), axis=1) for f in (jnp.sum, jnp.prod, jnp.max, jnp.min, jnp.argmax)],
        [jnp.argmin(x), jnp.cumsum(x), lax.cummax(x, reverse=True), (x > 0).any(), (x > -2).all()],
    ),
    "products": lambda x: (
        jnp.einsum("bi,bj->bij", x.reshape(2, 3), x.reshape(2, 3)),
        jnp.cross(x[:3], x[3:]),
        jnp.dot(np.arange(6), x),
        jnp.dot(x > 0, x),
    ),
    "tiled products": tiled_products,
    "rounding": lambda x: [f(x * 3) for f in (jnp.floor, jnp.ceil, jnp.round, lax.round, jnp.sign)],
    "integers": lambda x: [
        f(index(x, 50) - 20, index(x[::-1]))
        for f in (lax.div, lax.rem, jnp.floor_divide, lax.shift_left, lax.shift_right_arithmetic)
    ],
    "unsigned": lambda x: [
        f(key(x), key(x[2:]) >> index(abs(x[4]), 8).astype(jnp.uint32)) & 0xFFFF
        for f in (lax.div, lax.rem, lax.max, lambda a, b: (a < b).astype(jnp.uint32))
    ],
    "gathers": lambda x: (
        x[np.array([4, 0, 0])],
        x[index(x[:2])],
        x.at[index(x)].get(mode="fill", fill_value=-1),
        jnp.take_along_axis(x.reshape(2, 3), jnp.clip(index(x[:2], 3), 0, 2)[:, None], 1),
        lax.dynamic_slice(x, [index(x[0])], [2]),
    ),
    "scatters": lambda x: (
        x.at[np.array([1, 1, 3])].add(x[:3]),
        x.at[index(x[0])].set(9),
        x.at[index(x[:3])].max(x[3:]),
        x.reshape(2, 3).at[:, index(x[1], 3)].mul(2),
        lax.dynamic_update_slice(x, x[:2], [index(x[5])]),
    ),
    "cholesky": lambda x: jax.scipy.linalg.solve(positive_definite(x), x[:3], assume_a="pos"),
    "triangular": lambda x: [
        triangular(x, *(bool(k >> i & 1) for i in range(3))) for k in range(8)
    ],
    "sorting": lambda x: (
        [jnp.sort(x), jnp.argsort(jnp.round(x)), jnp.argsort(x > 0, descending=True)],
        [jnp.sort(x.reshape(3, 2), 0), jnp.sort(key(x)) >> 8, jnp.lexsort((x, index(x[::-1], 2)))],
        jnp.argsort(jnp.where(x > 1, np.inf, jnp.log(x))),
    ),
    "top k": lambda x: (
        [lax.top_k(x, 3), lax.top_k(index(x, 2), 4), lax.top_k(x.reshape(2, 3), 1)],
        x.reshape(3, 2)[lax.top_k(-abs(jnp.round(x[:3])), 2)[1]],
    ),
    "tables": look_up,
    "while": halve_until_small,
    "nested loops": nested_searches,
    "switch": lambda x: lax.switch(
        index(x[0], 3), [lambda: (x[1], 0), lambda: halve_until_small(x[2:]), lambda: (x[3], 1)]
    ),
    "stacking scan": lambda x: lax.scan(lambda c, v: (c * 0.5 + v, c), 1.0, x, reverse=True),
    "swapping loop": lambda x: lax.fori_loop(0, 5, lambda i, s: (s[1], s[2], s[0] + i), (*x[:3],)),
    "late change": lambda x: lax.fori_loop(0, 4, lambda i, s: (x[0], s[0], s[1]), (0.0, 0.0, 0.0)),
    "random": lambda x: (
        jax.random.uniform(jax.random.split(key(x), 3)[2], (2, 2), minval=-1),
        jax.random.normal(jax.random.fold_in(key(x), 5), (9,)),
        jax.random.randint(key(x), (3,), -4, 100),
        jax.random.bits(key(x), (3,)) >> 8,
    ),
    "seeds": lambda x: (
        jax.random.uniform(jax.random.PRNGKey(3), (2,)),
        jax.random.uniform(jax.random.key(index(x[0], 50) - 20), (2,)),
        jax.vmap(lambda seed: jax.random.uniform(jax.random.key(seed)))(key(x)),
    ),
    "calls": lambda x: (
        [jax.checkpoint(jnp.sin)(x), jax.nn.relu(x)],
        jax.grad(lambda v: lax.scan(lambda c, y: (jnp.sin(c) * y, c), 1.0, v)[0])(x),
    ),
    "loops under vmap": lambda x: jax.vmap(
        lambda y: lax.while_loop(
            lambda s: s[0] < 9, lambda s: (s[0] * 2, s[1] + x), (abs(y) + 0.1, x)
        )
    )(x[:3]),
    "what only a loop's last turn gives": lambda x: lax.fori_loop(
        0, 3, lambda _, s: (jnp.sin(s[0]) + x, s[0] * s[0][::-1]), (x, x)
    ),
    # Each of these is written in other primitives from JAX 0.12 on.
    "rewritten": lambda x: (
        [jnp.log2(abs(x)), jnp.polyval(x[:4], x), jnp.sinc(x), jnp.empty((2, 0))],
        [jnp.empty_like(x).at[:].set(x), x.reshape(2, 3)[jnp.triu_indices(2)]],
        jax.grad(lambda v: (jnp.tanh(v) + jnp.arcsin(v / 9)).sum())(x),
        Rotation.from_euler("xyz", x[:3] * 90, degrees=True).as_quat(),
        jax.scipy.special.ndtri(jax.nn.sigmoid(x)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_primitives(name):
    x = normal(6)
    np.testing.assert_allclose(in_kernel(CASES[name], x), in_jax(CASES[name], x), 2e-5, 2e-5)


@pytest.mark.parametrize("name", ["tables", "nested loops", "cholesky", "loops under vmap"])
def test_the_interpreter(name):
    f, x = CASES[name], normal(6, seed=3)
    np.testing.assert_allclose(interpreted(flat(f), x.T).T, in_jax(f, x), 2e-5, 2e-5)


@pytest.mark.parametrize("name", ["sorting", "top k", "tables", "nested loops", "cholesky"])
def test_primitives_with_one_lane_to_a_thread(name, tmp_path):
    """A GPU's code, run on the CPU, and then assembled as PTX."""
    f, x = CASES[name], normal(6, seed=1)
    np.testing.assert_allclose(in_kernel(f, x, width=1), in_jax(f, x), 2e-5, 2e-5)
    ptx = compile_program(as_program(f, 6), CUDA).code
    if not ptxas():
        pytest.skip("ptxas comes with the 'test' extra")
    assemble(ptx, tmp_path)


@pytest.mark.parametrize("width", [4, 8])
def test_tables_with_narrower_vectors(width):
    x = normal(6, seed=2)
    np.testing.assert_array_equal(in_kernel(look_up, x, width), in_jax(look_up, x))


def test_the_size_of_a_table_costs_no_operations():
    def size(length):
        heights = jnp.sin(np.arange(length))
        program = as_program(lambda x: heights[index(x[0], length)], 1)
        return len(live_nodes(program.stores.values()))

    assert size(5000) == size(100) < 50


@pytest.mark.timeout(60, method="thread")
def test_a_lane_that_skips_a_branch_is_not_held_by_a_loop_in_it():
    def doublings(x):  # endless unless x is positive
        return lax.while_loop(lambda s: s[0] < 9, lambda s: (s[0] * 2, s[1] + 1), (x, 0))[1]

    def f(x):
        return lax.cond(x[0] > 0, lambda: doublings(x[0]) * doublings(x[0] * 3), lambda: -1)

    x = normal(1)
    np.testing.assert_array_equal(in_kernel(f, x)[0], lax.map(f, x.T))


SPECIAL = [0.0, 1.0, -1.0, np.nan, np.inf, -np.inf]
FUNCTIONS = {
    **dict.fromkeys((jnp.sin, jnp.cos), (-300, 300)),
    **dict.fromkeys((jnp.arcsin, jnp.arccos, lax.erf_inv), (-1, 1)),
    **dict.fromkeys((jnp.exp, jnp.expm1, jnp.tanh, jnp.arctan, jax.nn.sigmoid), (-30, 30)),
    **dict.fromkeys((jnp.log, jnp.log1p, jnp.sqrt, lax.rsqrt), (-0.5, 20)),
}


@pytest.mark.parametrize("f", FUNCTIONS, ids=lambda f: f.__name__)
def test_elementary_functions(f):
    x = np.concatenate([np.linspace(*FUNCTIONS[f], 4001), np.logspace(-9, 0, 50), SPECIAL])
    x = x[None].astype(np.float32)
    np.testing.assert_allclose(in_kernel(f, x), in_jax(f, x), rtol=1e-5, atol=3e-7)


@pytest.mark.parametrize("f", [jnp.arctan2, jnp.power, jnp.minimum, jnp.maximum, jnp.fmod])
def test_functions_of_two_numbers_pass_a_nan_on(f):
    values = [-2.5, -2, -1, 0.3, 2, 3.1, np.nan]
    x = np.array(np.meshgrid(values, values), np.float32).reshape(2, -1)
    np.testing.assert_allclose(
        *(run(lambda v: f(*v), x) for run in (in_kernel, in_jax)), 1e-5, 1e-6
    )


def test_clipping_keeps_a_nan():
    assert np.isnan(in_kernel(lambda x: jnp.clip(x, -1, 1), np.full((1, 3), np.nan, "f"))).all()


def test_denormals_are_flushed_inside_a_kernel_alone():
    torch.set_flush_denormal(False)  # which a test that trains in this process leaves on

    def f(x):
        return x[0] * x[1]

    x = np.float32([[1e-40, 1e-30, -1e-30, 1e-20], [1e30, 1e-10, 1e-10, 1e-10]])
    np.testing.assert_array_equal(in_kernel(f, x), np.float32([[0, 0, 0, x[0, 3] * x[1, 3]]]))
    assert f(x).all()


def random_function(chooser, depth=0):
    """Maps four bounded numbers to four, through arithmetic, zeros, branches and loops."""
    steps = []
    for _ in range(chooser.randint(3, 7)):
        kind = chooser.choice(["maths"] * 4 + ["loop", "while", "cond"] * (depth < 2))
        inner = None if kind == "maths" else random_function(chooser, depth + 1)
        constants = np.float32([chooser.choice([0, 0, 1, -1, 0.37]) for _ in range(4)])
        steps.append((kind, inner, chooser.sample(range(4), 4), constants, chooser.randrange(6)))

    def function(x):
        outer = x
        for kind, inner, order, constants, variant in steps:
            y = x[np.array(order)]
            if kind == "loop":
                start = x * constants
                x = lax.fori_loop(0, 3, lambda i, s, f=inner: 0.3 * f(s) + 0.1 * outer, start)
            elif kind == "while":
                state = (x, (abs(y[0]) * 3).astype(jnp.int32))
                x = lax.while_loop(
                    lambda s: s[1] > 0, lambda s, f=inner: (f(s[0]), s[1] - 1), state
                )[0]
            elif kind == "cond":
                x = lax.cond(y[0] > 0.1, inner, lambda v, c=constants: v * c, x)
            else:
                x = [
                    lambda x, y, c: (x * c - y) / 2,
                    lambda x, y, c: jnp.sin(x - -y * c),
                    lambda x, y, c: jnp.where(c > 0, -x * y, y),
                    lambda x, y, c: jnp.maximum(x, c) / (1 + y * y),
                    lambda x, y, c: jnp.tanh(jnp.outer(x, c) @ y + x),
                    lambda x, y, c: x.at[1].set(y[0] - y[0]).at[2].multiply(c[0]),
                ][variant](x, y, constants)
        return x

    return function


@pytest.mark.parametrize("seed", range(24))
def test_random_programs(seed, monkeypatch):
    if seed % 2:  # as a large kernel is built: in chunks that pass values through scratch slots
        monkeypatch.setattr(emit, "_WHOLE_CPU", 0)
        monkeypatch.setattr(emit, "_WHOLE_CUDA", 0)
        monkeypatch.setattr(emit, "_CHUNK", 5 + seed)
    f, x = random_function(random.Random(seed)), np.tanh(normal(4, seed=seed))
    width = [1, 4, 8, 16][seed // 2 % 4]
    np.testing.assert_allclose(in_kernel(f, x, width), in_jax(f, x), atol=1e-4)


def test_a_loop_stays_a_loop():
    def size(count):
        program = as_program(lambda x: lax.fori_loop(0, count, lambda i, s: jnp.sin(s) + x, x), 3)
        return len(live_nodes(program.stores.values()))

    assert size(1000) == size(5)


@pytest.mark.skipif(not hasattr(lax, "cospi"), reason="this JAX is older than these primitives")
def test_primitives_of_the_newest_jax():
    def f(x):
        streams = jax.random.bits(key(x), (3,), num_streams=2)
        return [lax.cospi(x), lax.fmuladd(x, x[::-1], x * 2)], [bits >> 8 for bits in streams]

    x = normal(6)
    np.testing.assert_allclose(in_kernel(f, x), in_jax(f, x), 2e-5, 2e-5)


def test_an_unknown_primitive_is_named():
    with pytest.raises(Unsupported, match="'lgamma'"):
        as_program(lax.lgamma, 3)
