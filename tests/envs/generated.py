"""Small envs whose every part is drawn from a seed, and may ignore what it is given."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

STARTS = ("random", "zero", "scaled by zero", "own key", "one element")
MOVES = ("driven", "drifting", "still", "noisy", "replaced", "first action only")
VIEWS = ("all", "constant", "first", "clock", "stale action")
REWARDS = ("place", "constant", "action", "unseen")
ENDS = ("never", "always", "clock", "far")


class State(NamedTuple):
    obs: jax.Array
    reward: jax.Array
    done: jax.Array
    metrics: dict
    place: jax.Array
    clock: jax.Array
    unseen: jax.Array
    last_action: jax.Array
    key: jax.Array


class Generated:
    """Successive seeds go through every choice for each part, in other combinations."""

    def __init__(self, seed):
        def chosen(choices):
            order = np.random.default_rng([len(choices), seed // len(choices), len(choices[0])])
            return order.permutation(choices)[seed % len(choices)]

        self.start, self.move, self.view, self.pay, self.end = (
            chosen(choices) for choices in (STARTS, MOVES, VIEWS, REWARDS, ENDS)
        )
        self.action_size = 1 + seed % 3

    def reset(self, key):
        size = self.action_size
        draw = jax.random.uniform(key, (size,), minval=-1)
        place = {
            "random": draw,
            "zero": jnp.zeros(size),
            "scaled by zero": 0.5 + 0 * draw,
            "own key": jax.random.uniform(jax.random.PRNGKey(3), (size,)),
            "one element": jnp.zeros(size).at[-1].set(draw[0]),
        }[self.start]
        kept = jax.random.PRNGKey(5) if self.start == "own key" else key
        metrics, zero = {"level": jnp.float32(1)}, jnp.float32(0)
        state = State(None, zero, zero, metrics, place, jnp.int32(0), zero, jnp.zeros(size), kept)
        return state._replace(obs=self.observe(state))

    def observe(self, state):
        return {
            "all": state.place,
            "constant": jnp.ones(2),
            "first": state.place[:1],
            "clock": jnp.float32(state.clock)[None],
            "stale action": state.last_action,
        }[self.view]

    def step(self, state, action):
        key, use = jax.random.split(state.key)
        place = {
            "driven": state.place + action,
            "drifting": state.place + 0.25,
            "still": state.place,
            "noisy": state.place + jax.random.uniform(use, action.shape),
            "replaced": action,
            "first action only": state.place + action[0],
        }[self.move]
        moved = state._replace(place=place, clock=state.clock + 1, key=key)
        moved = moved._replace(obs=self.observe(moved), unseen=state.unseen + action[-1])
        reward = {
            "place": place.sum(),
            "constant": 1.0,
            "action": action.sum(),
            "unseen": state.unseen,
        }[self.pay]
        done = {"never": 0, "always": 1, "clock": moved.clock > 2, "far": place[0] > 1}[self.end]
        return moved._replace(reward=reward, done=done, last_action=action)
