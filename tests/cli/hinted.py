"""The recall task, with a critic that is always told the cue."""

import jax.numpy as jnp

from examples.recall import Recall


def _hinted(state):
    told = jnp.array([state.cue, state.waited, 1.0])
    return state._replace(obs={"state": state.obs, "privileged_state": told})


class Hinted(Recall):
    def reset(self, key):
        return _hinted(super().reset(key))

    def step(self, state, action):
        return _hinted(super().step(state, action))
