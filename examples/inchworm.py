"""A Brax env for inchworm.xml: crawl along the x axis, without wasting effort."""

from pathlib import Path

import jax
import jax.numpy as jnp
from brax.envs import PipelineEnv, State
from brax.io import mjcf


class Inchworm(PipelineEnv):
    def __init__(self, effort_cost=0.005, backend="mjx"):
        system = mjcf.load(Path(__file__).with_name("inchworm.xml"))
        super().__init__(system, backend=backend, n_frames=5)
        self.effort_cost = effort_cost

    def reset(self, rng):
        noise = jax.random.uniform(rng, self.sys.init_q.shape, minval=-0.01, maxval=0.01)
        physics = self.pipeline_init(self.sys.init_q + noise, jnp.zeros(self.sys.qd_size()))
        return State(physics, self.observe(physics), reward=0.0, done=0.0, metrics={"speed": 0.0})

    def step(self, state, action):
        action = jnp.clip(action, -1, 1)
        physics = self.pipeline_step(state.pipeline_state, action)
        speed = (physics.q[0] - state.pipeline_state.q[0]) / self.dt
        return state.replace(
            pipeline_state=physics,
            obs=self.observe(physics),
            reward=speed - self.effort_cost * jnp.sum(action**2),
            done=jnp.where(jnp.abs(physics.q[2]) > 1.5, 1.0, 0.0),  # it has tipped over
            metrics={"speed": speed},
        )

    def observe(self, physics):
        return jnp.concatenate([physics.q[1:], physics.qd])  # all but how far it has come
