"""Large constants as tables in a buffer, and the digest that leaves their numbers out."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from sf_brax.kernel.binary import compile_program
from sf_brax.kernel.flatten import flatten, live_jaxpr
from sf_brax.kernel.graph import Graph
from sf_brax.kernel.interpret import Interpreter
from sf_brax.kernel.launch import load
from sf_brax.kernel.optimise import simplify
from sf_brax.kernel.outline import outline
from sf_brax.kernel.program import Buffer, Program
from sf_brax.kernel.tables import Tables
from sf_brax.kernel.target import CUDA, host_cpu
from tests.kernel.compare import assemble, flat, in_jax, normal

FIRST = 3  # other words come before the tables


def row(x):
    return (20 * x[0] + 20).astype(int)


def in_a_loop(heights, x):
    return jax.lax.while_loop(
        lambda k: (k < 39) & (heights[k, 5] < x[1]), lambda k: k + 1, jnp.clip(row(x), 0, 39)
    )


INDEXED = {
    "element": lambda heights, x: heights[row(x), (9 * x[1]).astype(int)],
    "filled": lambda heights, x: heights.at[2 * row(x), 7].get(mode="fill", fill_value=9),
    "window": lambda heights, x: jax.lax.dynamic_slice(heights, (row(x), 4), (2, 3)),
    "view": lambda heights, x: heights.reshape(-1)[100:1300][7 * row(x)],
    "static": lambda heights, x: heights[np.array([3, 30]), np.array([1, 2])] * x,
    "call": lambda heights, x: jax.jit(lambda h, k: h[k, :2])(heights, row(x)),
    "branch": lambda heights, x: jax.lax.cond(x[1] > 0, lambda: heights[row(x), 0], lambda: x[0]),
    "while": in_a_loop,
    "scan": lambda heights, x: jax.lax.fori_loop(0, 3, lambda k, y: y + heights[row(x), k], x[1]),
}
COMPUTED = {
    "scaled": lambda heights, x: (heights * 2)[row(x), 0],
    "both": lambda heights, x: heights[row(x), 0] + heights.sum(),
    "column": lambda heights, x: jax.lax.slice(heights, (0, 3), (40, 4))[row(x)],
    "carried": lambda heights, x: (
        jax.lax.fori_loop(0, 2, lambda k, h: h[::-1], heights)[row(x), 1] + x
    ),
}


def on(function, seed, rows=40):
    heights = jnp.asarray(normal(rows, 120, seed))
    return lambda x: function(heights, x)


def traced(f):
    return live_jaxpr(flat(f), np.zeros(2, np.float32))


def program_of(f):
    tables = Tables(outline(jaxpr := traced(f)).tables, 0, FIRST)
    program = Program(Graph(tables), [Buffer("words", FIRST + tables.index_size, "int32", True)])
    (y,) = flatten(program.graph, jaxpr, [np.array(program.read(Buffer("x", 2)), object)])
    program.write(Buffer("y", y.size), list(y))
    return simplify(program)


def words_of(f):
    return np.append(np.zeros(FIRST, np.int32), Tables(outline(traced(f)).tables, 0, FIRST).words)


@pytest.mark.parametrize("name", INDEXED)
def test_one_kernel_serves_any_numbers_in_its_table(name):
    old, new, x = on(INDEXED[name], 1), on(INDEXED[name], 2), normal(2)
    assert outline(traced(old)).digest == outline(traced(new)).digest
    program, wanted = program_of(old), in_jax(new, x)
    assert np.abs(wanted - in_jax(old, x)).max() > 0.1
    for width in (host_cpu().width, 1):
        binary = compile_program(program, dataclasses.replace(host_cpu(), width=width))
        y = torch.zeros(wanted.shape)
        load(binary, torch.device("cpu")).bind(torch.tensor(words_of(new)), torch.tensor(x), y)()
        np.testing.assert_allclose(y, wanted, rtol=1e-6, atol=1e-6)
    stored = Interpreter(program)([words_of(new), x])
    np.testing.assert_allclose([stored[2, k] for k in range(len(wanted))], wanted, atol=1e-6)


@pytest.mark.parametrize("rows", [35, 90])
def test_one_kernel_serves_a_table_of_any_length_and_stays_inside_it(rows):
    def read(heights, x):
        start = abs(40 * x[0]).astype(int).astype(jnp.uint32)
        window = jax.jit(lambda h: jax.lax.dynamic_slice_in_dim(h, start, 2))(heights)
        return window[:, 7] + on(INDEXED["element"], 3)(x)

    old, new, x = on(read, 1), on(read, 2, rows), normal(2)
    assert outline(traced(old)).digest == outline(traced(new)).digest
    assert (abs(40 * x[0]) > 40).any()
    kernel = load(compile_program(program_of(old), host_cpu()), torch.device("cpu"))
    y = torch.zeros((wanted := in_jax(new, x)).shape)
    kernel.bind(torch.tensor(words_of(new)), torch.tensor(x), y)()
    np.testing.assert_allclose(y, wanted, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", ["element", "view"])
def test_a_length_that_the_program_reads_counts_in_the_digest(name):
    old, new = (outline(traced(on(INDEXED[name], 1, rows))) for rows in (40, 50))
    assert old.digest != new.digest


def test_a_table_assembles_for_a_gpu(tmp_path):
    assemble(compile_program(program_of(on(in_a_loop, 1)), CUDA).code, tmp_path)


@pytest.mark.parametrize("name", COMPUTED)
def test_an_array_that_is_computed_with_counts_in_the_digest(name):
    old, new = (outline(traced(on(COMPUTED[name], seed))) for seed in (1, 2))
    assert old.digest != new.digest and not old.tables


def test_the_digest_tells_programs_apart_and_not_their_names():
    def first(x):
        return jax.nn.relu(x[0] * 2) + jax.random.uniform(jax.random.key(1))

    def second(y):
        return jax.nn.relu(y[0] * 2) + jax.random.uniform(jax.random.key(1))

    others = [
        lambda x: x[0] - x[1],
        lambda x: x[1] - x[0],
        lambda x: x * 2,
        lambda x: x * 2.0000002,
        lambda x: x * np.array([1.0, 2.0]),
        lambda x: x * np.array([1.0, 2.0000002]),
        lambda x: x**2,
        lambda x: x**3,
        lambda x: jax.lax.fori_loop(0, 2, lambda k, y: y * y, x),
        lambda x: jax.lax.fori_loop(0, 3, lambda k, y: y * y, x),
        lambda x: jax.lax.fori_loop(0, 3, lambda k, y: y + y, x),
        lambda x: x.astype(int) >> 1,
        lambda x: x.astype(jnp.uint32) >> 1,
    ]
    digests = [outline(traced(f)).digest for f in (first, second, *others)]
    assert digests[0] == digests[1] and len(set(digests)) == len(digests) - 1
