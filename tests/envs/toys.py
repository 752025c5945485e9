"""Small envs of a user's, sound and broken, in JAX."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Spot(NamedTuple):
    obs: jax.Array
    reward: float = 0.0
    done: float = 0.0


class Homing:
    """Steer a point to the origin."""

    action_size = 2

    def __init__(self, speed=0.25):
        self.speed = speed

    def reset(self, key):
        return Spot(jax.random.uniform(key, (2,), minval=-1))

    def step(self, state, action):
        place = state.obs + self.speed * jnp.clip(action, -1, 1)
        return Spot(place, -jnp.sum(place**2), jnp.abs(place).max() > 1.5)


class Factorises(Homing):
    """Its three calls of LAPACK are independent, so XLA may run them at once. Its reward is 6."""

    def step(self, state, action):
        mass = (1 + action[0]) * jnp.eye(16)
        roots = [jnp.linalg.cholesky(mass + k * jnp.eye(16))[0, 0] for k in (0, 3, 8)]
        return state._replace(reward=sum(roots))


def _stepping(change):
    class Broken(Homing):
        def step(self, state, action):
            return change(super().step(state, action))

    return Broken


def _starting(first):
    class Broken(Homing):
        def reset(self, key):
            return first(super().reset(key))

    return Broken


Branches = _stepping(lambda state: state if state.reward > -1 else state._replace(done=1.0))
UsesNumpy = _stepping(lambda state: state._replace(reward=np.linalg.norm(state.obs)))
Raises = _stepping(lambda state: {}["torso"])
ManyRewards = _stepping(lambda state: state._replace(reward=state.obs))
Grows = _stepping(lambda state: state._replace(obs=jnp.tile(state.obs, 2)))
Explodes = _stepping(lambda state: state._replace(obs=state.obs / 0))
Matrix = _starting(lambda state: state._replace(obs=jnp.eye(2)))
Pair = _starting(lambda state: (state.obs, {}))
Passive = type("Passive", (Homing,), {"action_size": 0})


class Needy(Homing):
    def __init__(self, path):
        open(path).close()


class Stubborn(Homing):
    backend = "spring"

    def __init__(self, backend="spring"):
        super().__init__()


class Sided(Homing):
    """In the mirror, its two axes trade places and signs."""

    def mirrored(self, obs, action):
        return -obs[::-1], -action[::-1]
