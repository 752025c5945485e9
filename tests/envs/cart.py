"""An env in Playground's style, outside its registry: a cart on a rail, pushed to a goal."""

import jax
import jax.numpy as jnp
import mujoco
from ml_collections import config_dict
from mujoco import mjx
from mujoco_playground._src import mjx_env

from tests.envs.puck import heavier  # noqa: F401

MODEL = """<mujoco><worldbody><body name="cart"><joint name="x" type="slide" axis="1 0 0"/>
<geom size="0.1" mass="2"/></body></worldbody><actuator><motor joint="x"/></actuator></mujoco>"""


def default_config():
    return config_dict.create(
        ctrl_dt=0.05,
        sim_dt=0.01,
        episode_length=12,
        action_repeat=2,
        impl="warp",
        goals=[-1.0, 1.0],
        reward_config=config_dict.create(scales=config_dict.create(near=1, effort=0.0)),
    )


class Cart(mjx_env.MjxEnv):
    xml_path, action_size, text = "", 1, MODEL
    mj_model = property(lambda self: self._mj_model)
    mjx_model = property(lambda self: self._mjx_model)

    def __init__(self, config=default_config(), config_overrides=None):  # noqa: B008
        super().__init__(config, config_overrides)
        self._mj_model = mujoco.MjModel.from_xml_string(self.text)
        self._mj_model.opt.timestep = self.sim_dt
        self._mjx_model = mjx.put_model(self._mj_model, impl=self._config.impl)
        self._goals = jnp.array(self._config.goals)

    def reset(self, rng):
        data = mjx.make_data(self.mj_model, impl=self._config.impl)
        info = {"goal": jax.random.uniform(rng, (1,), minval=self._goals[0], maxval=self._goals[1])}
        return mjx_env.State(data, self._observed(data, info), 0.0, 0.0, {}, info)

    def step(self, state, action):
        data = mjx_env.step(self.mjx_model, state.data, action, self.n_substeps)
        scales = self._config.reward_config.scales
        reward = -scales.near * abs(data.qpos - state.info["goal"]) - scales.effort * action**2
        return state.replace(data=data, obs=self._observed(data, state.info), reward=reward[0])

    def _observed(self, data, info):
        return {"joints": data.qvel, "goal": info["goal"], "mass": self.mjx_model.body_mass[1:]}


class Late(Cart):
    text = MODEL.replace('joint="x"/>', 'joint="x" delay="0.02" nsample="4"/>').replace(
        "</mujoco>", '<sensor><jointpos joint="x" delay="0.01" nsample="3"/></sensor></mujoco>'
    )


class Graded(Cart):
    """Only the end of an episode reads the cart's place in the world."""

    lasting = {"reach": 0.0}
    preset = {"domain_randomizer": "cart.py:heavier", "actor_obs": ["joints", "goal"]}

    def reset(self, rng, lasting):
        return super().reset(rng)

    def after_episode(self, state, lasting):
        return {"reach": state.data.xpos[1, 0]}


def idle(model, keys):
    return model, jax.tree.map(lambda _: None, model)


def lone(model, keys):
    return model
