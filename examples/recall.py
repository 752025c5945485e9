"""A task that needs memory: a cue is shown at the first step, and asked for at the last.

python -m sf_brax.train --env examples/recall.py:Recall --use_rnn --rnn_size 32
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class State(NamedTuple):
    obs: jax.Array  # the cue if this is the first step, and whether it is the last
    reward: jax.Array
    done: jax.Array
    cue: jax.Array  # -1 or 1
    waited: jax.Array


class Recall:
    """The last action earns 1 if it has the cue's sign. Guessing earns 0.5."""

    action_size = 1

    def __init__(self, delay=10):
        self.delay = delay

    def reset(self, key):
        cue, zero = jnp.where(jax.random.bernoulli(key), 1.0, -1.0), jnp.zeros(())
        return State(jnp.array([cue, zero]), zero, zero, cue, zero)

    def step(self, state, action):
        done = jnp.where(state.waited >= self.delay, 1.0, 0.0)
        reward = jnp.where(action[0] * state.cue > 0, done, 0.0)
        asking = jnp.where(state.waited + 1 >= self.delay, 1.0, 0.0)
        return State(jnp.array([0.0, asking]), reward, done, state.cue, state.waited + 1)
