"""`make_env` against stock Brax, with none of this project's code on Brax's side."""

import subprocess
import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import sf_brax
from sf_brax.envs import create
from sf_brax.envs.libraries import import_brax_envs
from sf_brax.envs.loading import load_env
from sf_brax.envs.prepare import prepare
from sf_brax.envs.spec import EnvSpec
from sf_brax.kernel import flatten
from tests.kernel.compare import oracle

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def start_keys(seed, agents, episode):
    keys = np.random.default_rng([seed]).integers(-(2**31), 2**31, (agents, 2), np.int32).view("u4")
    for _ in range(episode + 1):
        keys, starts = jax.vmap(jax.random.split, out_axes=1)(keys)
    return starts


def test_walker2d_follows_stock_brax_through_contacts_and_joint_limits():
    agents, env = 33, sf_brax.make_env("walker2d", 33, "positional", device="cpu")
    stock = import_brax_envs().get_environment("walker2d", backend="positional")
    state = oracle(jax.vmap(stock.reset))(start_keys(5, agents, 0))
    step, random = oracle(jax.vmap(stock.step)), np.random.default_rng(0)
    np.testing.assert_allclose(env.reset(seed=5)[0], state.obs, atol=1e-5)
    lowest, knee = [], []
    for _ in range(16):
        action = random.uniform(-1, 1, (agents, 6)).astype(np.float32)
        state, (obs, reward, terminated, truncated, _) = step(state, action), env.step(action)
        assert not (terminated | truncated).any()
        assert np.median(np.abs(obs.numpy() - state.obs).max(1)) < 0.02
        assert np.median(np.abs(reward.numpy() - state.reward)) < 1e-3
        lowest.append(state.pipeline_state.x.pos[:, 3, 2].min())
        knee.append(state.obs[:, 3].max())
    assert min(lowest) < -0.03, "no foot reached the ground"
    assert max(knee) > 0, "no knee reached its limit"


@pytest.mark.parametrize("engine", ["fused", "xla"])
def test_episodes_end_as_in_brax_and_start_afresh(engine):
    """Brax's own wrapper gives the rewards, the flags and the final observations."""
    agents, settings = 19, {"episode_length": 6, "action_repeat": 2}
    env = sf_brax.make_env(
        "inverted_pendulum", agents, "spring", engine, "cpu", n_frames=5, **settings
    )
    stock = import_brax_envs().create(
        "inverted_pendulum",
        batch_size=None,
        auto_reset=False,
        backend="spring",
        n_frames=5,
        **settings,
    )
    reset, step = oracle(jax.vmap(stock.reset)), oracle(jax.vmap(stock.step))
    assert isinstance(env, gymnasium.vector.VectorEnv)
    assert env.engine == engine
    assert env.reset(seed=1)[0].numpy() in env.observation_space
    state, second = (reset(start_keys(1, agents, episode)) for episode in (0, 1))
    action, first_episode = (
        np.linspace(0, 1, agents, dtype="f")[:, None] ** 3,
        np.ones(agents, bool),
    )
    seen = set()
    for _ in range(3):
        state, (obs, reward, terminated, truncated, info) = step(state, action), env.step(action)
        ended, timed_out = np.asarray(state.done) > 0, np.asarray(state.info["truncation"]) > 0
        wanted = [np.where(ended[:, None], second.obs, state.obs), state.reward, state.obs]
        wanted += [ended & ~timed_out, timed_out]
        for got, want in zip(
            [obs, reward, info["final_obs"], terminated, truncated], wanted, strict=True
        ):
            np.testing.assert_allclose(got[first_episode], want[first_episode], atol=2e-3)
        seen |= set(timed_out[first_episode & ended].tolist())
        first_episode &= ~ended
    assert seen == {False, True}, "both ways to end must occur"


def test_a_seed_repeats_and_no_seed_does_not():
    env = sf_brax.make_env("walker2d", 1, device="cpu")
    first, again, other, following = (env.reset(seed=seed)[0] for seed in (3, 3, 4, None))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert not torch.equal(other, following)
    kept = env.step(torch.zeros(1, 6))[0]
    assert not torch.equal(kept, env.step(torch.zeros(1, 6))[0]), "results must not be overwritten"


@pytest.mark.parametrize("poison", [np.nan, np.inf, 1e30])
def test_an_agent_that_blows_up_is_reset_and_leaves_the_others_alone(poison):
    env, action = sf_brax.make_env("walker2d", 5, device="cpu"), torch.zeros(5, 6)
    env.reset(seed=0)
    clean = env.step(action)[0]
    env.reset(seed=0)
    action[2, 0] = poison
    obs, reward, terminated, _, info = env.step(action)
    assert info["diverged"].tolist() == terminated.tolist() == [False, False, True, False, False]
    assert all(x.isfinite().all() for x in (obs, reward, info["final_obs"]))
    assert torch.equal(obs[~terminated], clean[~terminated])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "walker"}, "Did you mean walker2d"),
        ({"num_envs": 0}, "num_envs must be at least 1"),
        ({"pipeline": "positonal"}, "Did you mean positional"),
        ({"name": "swimmer", "pipeline": "spring"}, "It runs on generalized"),
        ({"engine": "fast"}, "engine must be one of"),
        ({"device": "tpu"}, "device must be one of"),
        ({"ctrl_cost": 1.0}, "Did you mean ctrl_cost_weight"),
        ({"healthy_z_range": 1.0}, r"must be like \(0.8, 2.0\)"),
        ({"n_frames": 0}, "whole number from 1"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    with pytest.raises(sf_brax.UsageError, match=message):
        sf_brax.make_env(**{"name": "walker2d", "num_envs": 2, "device": "cpu", **arguments})


def test_misuse_of_the_env_is_explained():
    env = sf_brax.make_env("walker2d", 2, device="cpu")
    with pytest.raises(sf_brax.UsageError, match=r"reset\(\) before"):
        env.step(jnp.zeros((2, 6)))
    env.reset()
    with pytest.raises(sf_brax.UsageError, match=r"\[2, 6\], not \[6\]"):
        env.step(np.zeros(6))


def test_an_unknown_primitive_falls_back_to_xla(monkeypatch, caplog, tmp_path):
    monkeypatch.setenv("SF_BRAX_CACHE", str(tmp_path))
    monkeypatch.delitem(flatten._RULES, "sqrt")
    assert sf_brax.make_env("inverted_pendulum", 2, "spring", device="cpu").engine == "xla"
    assert "primitive 'sqrt'" in caplog.text


def test_a_kernel_that_differs_from_brax_is_never_used(monkeypatch):
    def with_wrong_kernel(spec, engine, target):
        prepared = prepare(EnvSpec("walker2d", "positional"), engine, target)
        prepared.kernel.arrays["obs"][3] += 0.01
        return prepared

    monkeypatch.setattr(create, "prepare", with_wrong_kernel)
    with pytest.raises(sf_brax.UsageError, match="differs from Brax"):
        sf_brax.make_env("walker2d", 2, engine="fused", device="cpu")


@pytest.mark.slow
def test_mjx_is_fused_too():
    env = sf_brax.make_env("inverted_pendulum", 4, "mjx", device="cpu")
    before = env.reset(seed=0)[0]
    after = env.step(torch.ones(4, 1))[0]
    assert env.engine == "fused"
    assert (after[:, 0] > before[:, 0]).all()


def test_a_warm_start_is_silent_and_does_not_import_jax():
    sf_brax.make_env("walker2d", 1, device="cpu")
    code = "import sf_brax, sys; sf_brax.make_env('walker2d', 1, device='cpu')"
    code += "; print('jax' in sys.modules)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("False\n", "")


@pytest.mark.parametrize(("kwargs", "growth"), [("{}", 1), ('{"vel_damping": 0}', 0)])
def test_stock_walker2d_gains_speed_from_nothing_unless_told_not_to(kwargs, growth):
    system = load_env(EnvSpec("walker2d", "spring", kwargs_json=kwargs)).sys
    from brax.base import Motion, Transform
    from brax.spring import integrator

    links, still = (system.num_links(),), Motion.zero((system.num_links(),))
    flying = still.replace(vel=still.vel + 1)
    _, later = integrator.integrate(system, Transform.zero(links), flying, still)
    np.testing.assert_allclose(later.vel, np.exp(growth * system.opt.timestep), rtol=1e-6)
