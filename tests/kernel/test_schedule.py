"""The order of a kernel's operations: it must be a valid one, and keep few values alive."""

import itertools
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from sf_brax.kernel.binary import compile_program
from sf_brax.kernel.flatten import flatten
from sf_brax.kernel.graph import Node
from sf_brax.kernel.launch import load
from sf_brax.kernel.program import Buffer, Program
from sf_brax.kernel.schedule import schedule
from sf_brax.kernel.target import host_cpu


def program_of(function, size):
    program = Program()
    given = np.array(program.read(Buffer("x", size)), object)
    (result,) = flatten(program.graph, jax.make_jaxpr(function)(jnp.zeros(size)), [given])
    program.write(Buffer("y", result.size), list(result.ravel()))
    return program


def test_two_sums_over_the_same_values_advance_together():
    def sums(x):
        shared = jnp.sqrt(x)
        return jnp.stack([shared.sum(), (shared * x).sum()])

    assert schedule(program_of(sums, 400), 20).slot_count < 100  # depth first, all 400 wait


def test_a_long_sum_has_no_long_chain():
    depths = {}
    for node in program_of(lambda x: x.sum()[None], 500).graph.root.nodes:
        depths[node] = 1 + max(map(depths.get, node.args), default=-1)
    assert max(depths.values()) <= 21


def test_a_product_stays_beside_the_sum_that_it_is_fused_with():
    (steps,) = schedule(program_of(lambda x: jnp.cumsum(x[:30] * x[30:]), 60), 1000).blocks
    nodes = [step for step in steps if isinstance(step, Node)]
    products = [(x, y) for x, y in itertools.pairwise(nodes) if x.op == "mul"][1:]
    assert len(products) == 29 and all(x in y.args for x, y in products)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("size", [12, 400])  # one function, and chunks
def test_carries_that_are_written_early_are_read_before_that(seed, size):
    """Each carry comes from others: swapped, mixed, or through a loop or a branch of its own."""
    draw = random.Random(seed)
    a, b, c = (np.array(draw.choices(range(size), k=size)) for _ in range(3))
    kinds = np.array(draw.choices(range(4), k=size))

    def turn(x):
        inner = jax.lax.fori_loop(0, 2, lambda _, y: y * 0.5 + x[c], x[a])
        branch = jax.lax.cond(
            x[0] > 0, lambda: jnp.sin(x[b]) * jnp.cos(x[a]) + x[c] * x / 4 - x[b] / 8, lambda: x[c]
        )
        options = jnp.stack([x[a], x[b] * 0.5 - x[c] * 0.25, inner * 0.3, branch])
        return options[kinds, np.arange(size)]

    def looped(x):
        counted = jax.lax.fori_loop(0, 3, lambda _, y: turn(y), x)
        start = (2 * x[1], counted)
        return jax.lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, turn(s[1])), start)[1]

    x = np.random.default_rng(seed).uniform(-1, 1, (size, 37)).astype(np.float32)
    y = torch.zeros(x.shape)
    kernel = load(compile_program(program_of(looped, size), host_cpu()), torch.device("cpu"))
    kernel.bind(torch.from_numpy(x), y)()
    np.testing.assert_allclose(y, jax.vmap(looped, 1, 1)(x), atol=1e-5)
