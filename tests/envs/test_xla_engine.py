"""The XLA engine's linear algebra, on two cores, where its pool has no threads to spare."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sf_brax.envs.engines.xla_options import lower
from tests.envs import toys

STEPPER = """
import os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
import sf_brax, torch
name, pipeline, steps = sys.argv[1:]
env = sf_brax.make_env(name, 2048, pipeline or None, "xla", "cpu")
env.reset(seed=0)
for _ in range(int(steps)):
    reward = env.step(torch.zeros(env.action_space.shape))[1]
print(reward.mean().item())
"""


def last_reward(name, pipeline, steps, seconds):
    command = [sys.executable, "-c", STEPPER, name, pipeline, str(steps)]
    return float(subprocess.check_output(command, timeout=seconds))


def test_calls_of_lapack_side_by_side_do_not_deadlock():
    assert last_reward(f"{toys.__file__}:Factorises", "", 30, 200) == pytest.approx(6)


def test_linear_algebra_is_that_of_stock_jax():
    def algebra(m):
        square, band = m @ m.T + jnp.eye(4), m[0].at[0].set(0)
        factors = jnp.linalg.cholesky(square), jnp.linalg.qr(m), jnp.linalg.svd(m)
        banded = jax.lax.linalg.tridiagonal_solve(band, 9 + m[1], band[::-1], m)
        return factors, banded, jnp.linalg.eigh(square), jnp.linalg.solve(square, m[0])

    matrices = np.random.default_rng(0).normal(size=(3, 5, 4, 4)).astype(np.float32)
    batched = jax.vmap(jax.vmap(algebra))
    ours, stock = lower(batched, matrices).compile()(matrices), jax.jit(batched)(matrices)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), ours, stock)


@pytest.mark.slow
def test_mjx_does_not_deadlock():
    assert last_reward("walker2d", "mjx", 60, 500) == pytest.approx(1, abs=0.5)
