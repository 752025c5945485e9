"""Our steps against Playground's own wrappers, from the same keys and actions."""

import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
import torch
from mujoco import mjx
from mujoco_playground import registry, wrapper
from mujoco_playground._src.dm_control_suite import cartpole

from sf_brax.envs.agent import Agent
from sf_brax.envs.engines.xla import XlaEnvs
from sf_brax.envs.loading import MjxCaller
from sf_brax.envs.shape import KEY_FIELDS, Outcome
from sf_brax.envs.sources.playground import loading
from sf_brax.envs.sources.thinned import ThinnedEnv
from sf_brax.envs.spec import EnvSpec
from sf_brax.physics.seam import Physics
from tests.kernel.compare import oracle

CPU, AGENTS, LENGTH, REPEAT = torch.device("cpu"), 20, 12, 3


class Tired(cartpole.Balance):
    """Has all that a robot has: two observations, state in `info`, and episodes that end."""

    def __init__(self):
        super().__init__(False, False, cartpole.default_config(), {"impl": "jax"})

    def reset(self, rng):
        state = super().reset(rng)
        state.info["effort"] = 0.0
        return self._observed(state)

    def step(self, state, action):
        height = state.data.xpos[2, 2]  # what the last step computed, and no part of its result
        state = super().step(state, action * height)
        state.info["effort"] += jnp.abs(action[0])
        return self._observed(state).replace(done=jnp.float32(state.info["effort"] > 10))

    def _observed(self, state):
        secrets = jnp.array([state.info["effort"], self.mjx_model.body_mass[1]])
        return state.replace(obs={"state": state.obs, "privileged_state": secrets})


def heavier_cart(model, rng):
    draw = jax.vmap(lambda key: model.body_mass.at[1].mul(1 + 3 * jax.random.uniform(key)))
    axes = jax.tree.map(lambda x: None, model).replace(body_mass=0)
    return model.replace(body_mass=draw(rng)), axes


class Stepper:
    def __init__(self, agent, agents=AGENTS, length=LENGTH):
        self.envs, shape = XlaEnvs(agent, agents, length, CPU), agent.shape
        sizes = shape.action_size, shape.obs_size, shape.obs_size, shape.outcome_rows
        self.action, self.obs, self.final_obs, self.outcome = map(self.envs.rows, sizes)
        self._step = self.envs.bind(self.action, self.obs, self.final_obs, self.outcome)

    def row(self, field):
        return self.envs.state[self.envs.shape.state_fields.index(field)]

    def next_keys(self):
        """What each agent's next episode will be drawn from."""
        keys = np.stack([self.row(field).numpy().view(np.uint32) for field in KEY_FIELDS], 1)
        return jax.vmap(jax.random.split)(keys)[:, 1]

    def step(self, actions):
        self.action.copy_(torch.as_tensor(actions).T)
        self._step()
        return self.obs.T.numpy().copy()


def joined(obs):
    return np.hstack([obs["state"], obs["privileged_state"]]) if isinstance(obs, dict) else obs


def check_an_episode(ours, env, randomiser, length, repeat, tolerance):
    """The second episode, so that whatever the first leaves behind would show."""
    random, size = np.random.default_rng(0), (ours.envs.agents, env.action_size)
    ours.envs.reset([1])
    ours.step(random.uniform(-1, 1, size))
    keys = ours.next_keys()
    obs = ours.envs.reset(None).T
    if randomiser:
        keys, model_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
        randomiser = functools.partial(randomiser, rng=model_keys)
    theirs = wrapper.wrap_for_brax_training(env, length, repeat, randomiser).env  # no auto-reset
    close = functools.partial(np.testing.assert_allclose, rtol=tolerance, atol=tolerance)
    state, step = oracle(theirs.reset)(keys), oracle(theirs.step)
    close(obs, joined(state.obs))
    for _ in range(length // repeat):
        actions = random.uniform(-1, 1, size).astype(np.float32)
        state = step(jax.tree.map(lambda x: jnp.asarray(x, x.dtype), state), actions)
        ours.step(actions)
        close(ours.final_obs.T, joined(state.obs))
        close(ours.outcome[Outcome.REWARD], state.reward)
        close(ours.outcome[Outcome.TRUNCATED], state.info["truncation"])
    assert ours.outcome[Outcome.TRUNCATED].all()


@pytest.fixture(scope="module")
def tired():
    with (physics := Physics()).standing_in():
        env = MjxCaller(ThinnedEnv(Tired(), heavier_cart), physics)
    return Stepper(Agent(EnvSpec("CartpoleBalance", "mjx", REPEAT), lambda *_: env))


def test_repeats_observations_and_randomised_models_are_playgrounds(tired):
    assert (tired.envs.shape.actor_obs_size, tired.envs.shape.privileged_size) == (5, 2)
    check_an_episode(tired, Tired(), heavier_cart, LENGTH, REPEAT, 1e-5)


def test_only_ended_agents_get_a_new_info_and_a_new_model(tired):
    before = tired.envs.reset([2]).T.numpy()
    assert len(set(before[:, -1])) == AGENTS
    ends = np.arange(AGENTS) % 7 != 3  # more than are reset at a time
    after = tired.step(np.where(ends, 4.0, 0.5)[:, None])
    np.testing.assert_array_equal(tired.outcome[Outcome.TERMINATED], ends)
    np.testing.assert_array_equal(after[:, -2], np.where(ends, 0, 1.5))
    np.testing.assert_array_equal(after[:, -1] != before[:, -1], ends)
    assert len(set(after[:, -1])) == AGENTS


def test_a_restored_state_goes_on_with_the_same_models(tired):
    tired.envs.reset([3])
    saved, actions = tired.envs.state.clone(), np.full((AGENTS, 1), 0.5)
    expected = tired.step(actions)
    tired.envs.reset([4])
    assert tired.envs.restore(tired.envs.shape.state_fields, saved)
    np.testing.assert_array_equal(tired.step(actions), expected)


@pytest.mark.parametrize("field", ["env.data.qpos[1]", "env.data.qvel[0]"])
def test_a_blow_up_resets_its_agent_alone(tired, field):
    tired.envs.reset([5])
    tired.row(field).view(torch.float32)[2:4] = torch.tensor([float("nan"), 1e30])
    assert np.isfinite(tired.step(np.zeros((AGENTS, 1)))).all()
    assert tired.outcome[Outcome.DIVERGED].nonzero().ravel().tolist() == [2, 3]
    assert tired.outcome.isfinite().all() and not tired.outcome[Outcome.TERMINATED].any()


@pytest.mark.slow
def test_an_override_changes_the_steps_as_in_playground():
    ours = Stepper(Agent(EnvSpec("CartpoleSwingup", "mjx", kwargs_json='{"ctrl_dt": 0.03}')))
    env = registry.load("CartpoleSwingup", config_overrides={"impl": "jax", "ctrl_dt": 0.03})
    check_an_episode(ours, env, None, LENGTH, 1, 1e-4)


@pytest.mark.slow
def test_a_robot_steps_as_in_playground_under_its_own_randomiser():
    name = "Go1JoystickFlatTerrain"
    # Stock, since our step also renews the constants that follow from the masses.
    spec = EnvSpec(name, "mjx", domain_randomization=True, physics="mjx")
    env, randomiser = loading.stock_env(spec, "jax"), registry.get_domain_randomizer(name)
    check_an_episode(Stepper(Agent(spec), 4, 3), env, randomiser, 3, 1, 5e-3)


@pytest.mark.slow
def test_warp_steps_as_in_playground():
    """On Warp's CPU device where there is no GPU."""
    spec = EnvSpec("HopperHop", "warp", kwargs_json='{"naconmax": 256}')
    ours = Stepper(Agent(spec, lambda *_: MjxCaller(loading.adapted(spec), Physics(stock=True))), 4)
    check_an_episode(ours, loading.stock_env(spec, "warp"), None, LENGTH, 1, 1e-3)
    # The reward needs this sensor, whose kind is past the 32nd.
    env = loading.stock_env(spec, "warp")
    state = jax.jit(env.step)(jax.jit(env.reset)(jax.random.PRNGKey(0)), jnp.ones(4))
    moving = jax.jit(mjx.forward)(env.mjx_model, state.data)
    data = mujoco.MjData(env.mj_model)
    data.qpos, data.qvel = moving.qpos, moving.qvel
    mujoco.mj_forward(env.mj_model, data)
    wanted, sensor = (
        data.sensor("torso_subtreelinvel").data,
        env.mj_model.sensor("torso_subtreelinvel"),
    )
    assert np.abs(wanted).max() > 0.01
    np.testing.assert_allclose(moving.sensordata[sensor.adr[0] :][:3], wanted, atol=1e-4)
