"""A box that is pushed about on a floor, and has a velocity command as Playground's robots do."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
from mujoco import mjx

MODEL = """<mujoco><option timestep="0.01" iterations="3"/><worldbody>
<geom type="plane" size="9 9 1" friction="0.05"/><body pos="0 0 0.1"><freejoint/><site name="s"/>
<geom type="box" size="0.3 0.2 0.1" mass="1" friction="0.05"/></body></worldbody><actuator>
<motor site="s" gear="9 0 0 0 0 0"/><motor site="s" gear="0 9 0 0 0 0"/>
<motor site="s" gear="0 0 0 0 0 2"/></actuator></mujoco>"""
SUBSTEPS, FALL_STEP = 5, 30


class State(NamedTuple):
    data: Any
    obs: jax.Array
    reward: float
    done: float
    metrics: dict
    info: dict


class Puck:
    """It draws a new command in every seventh step. One that starts turned to the left falls."""

    action_size, dt = 3, 0.05
    preset = {"episode_length": 40, "clamp_actions": True}

    def __init__(self, pay=1.0):
        self.pay, self.mj_model = pay, mujoco.MjModel.from_xml_string(MODEL)
        self.model = mjx.put_model(self.mj_model)

    def reset(self, key):
        key, turn = jax.random.split(key)
        half = jax.random.uniform(turn, minval=-1, maxval=1)
        qpos = jnp.array([0, 0, 0.1, jnp.cos(half), 0, 0, jnp.sin(half)])
        data = mjx.make_data(self.mj_model).replace(qpos=qpos)
        return self._state(data, {"key": key, "doomed": half > 0, "steps": 0, "command": 0.0})

    def step(self, state, action):
        data = state.data.replace(ctrl=action)
        data = jax.lax.fori_loop(0, SUBSTEPS, lambda _, d: mjx.step(self.model, d), data)
        return self._state(data, state.info | {"steps": state.info["steps"] + 1})

    def _state(self, data, info):
        key, draw = jax.random.split(info["key"])
        command = jnp.where(info["steps"] % 7, info["command"], jax.random.uniform(draw, (3,)))
        obs = jnp.concatenate([self.model.body_mass[1:], command, data.qvel])
        done = jnp.float32(info["doomed"] & (info["steps"] == FALL_STEP))
        metrics = {"height": data.xpos[1, 2]}
        return State(data, obs, self.pay, done, metrics, info | {"key": key, "command": command})


def heavier(model, keys):
    def masses(key):
        return model.body_mass * jax.random.uniform(key, minval=1, maxval=3)

    axes = jax.tree.map(lambda _: None, model).replace(body_mass=0)
    return model.replace(body_mass=jax.vmap(masses)(keys)), axes
