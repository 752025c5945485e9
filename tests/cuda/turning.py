"""A user's env with a matrix product."""

import jax
import numpy as np

from tests.envs.toys import Homing


class Turning(Homing):
    def __init__(self):
        super().__init__()
        # As MJX does with its model, whichever device is the default.
        self.turn = jax.device_put(np.array([[0.8, 0.6], [-0.6, 0.8]], "f"), jax.devices()[-1])

    def step(self, state, action):
        return super().step(state._replace(obs=self.turn @ state.obs), action)
