"""A model's text as an env, whose observation is its positions."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import mujoco
from mujoco import mjx


class Moment(NamedTuple):
    data: Any
    obs: Any
    reward: float = 0.0
    done: float = 0.0


class Scene:
    action_size = 1

    def __init__(self, world, rest=""):
        text = f"<mujoco><worldbody>{world}</worldbody>{rest}</mujoco>"
        self.source = mujoco.MjModel.from_xml_string(text)
        self.model = mjx.put_model(self.source)

    def reset(self, key):
        data = mjx.make_data(self.source)
        return Moment(data, data.qpos, jnp.zeros(()), jnp.zeros(()))

    def step(self, state, action):
        data = mjx.step(self.model, state.data.replace(ctrl=action[: self.source.nu]))
        return state._replace(data=data, obs=data.qpos)
