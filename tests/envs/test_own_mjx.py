"""A user's env on MJX gets what Playground's own do: a config, a thin state and a randomiser."""

import json
import re

import numpy as np
import pytest
import torch

import sf_brax
from sf_brax.envs.create import open_envs
from sf_brax.envs.spec import EnvSpec
from sf_brax.envs.vector import BraxVectorEnv
from sf_brax.hardware.threads import Threads

pytest.importorskip("mujoco_playground")

from tests.envs import cart

CART, GRADED = f"{cart.__file__}:Cart", f"{cart.__file__}:Graded"


def test_its_config_sets_the_time_limit_and_its_floats_are_parameters(caplog):
    sf_brax.make_env(CART, 1, device="cpu")
    caplog.clear()
    changes = {"goals": [0.5, 0.5], "reward_config": {"scales": {"near": 0, "effort": 3}}}
    env = sf_brax.make_env(CART, 3, device="cpu", **changes)
    assert env.engine == "fused" and "Compiling" not in caplog.text
    assert env.reset(seed=0)[0].tolist() == [[0.5, 0, 2]] * 3
    for step in range(1, 7):
        _, reward, _, truncated, info = env.step(torch.ones(3, 1))
        np.testing.assert_allclose(info["final_obs"][:, 1], step * 0.1 / 2, rtol=1e-5)
        assert reward.tolist() == [-6] * 3 and truncated.tolist() == [step == 6] * 3


def test_overrides_as_an_argument_still_reach_it():
    overrides = {"impl": "jax", "goals": [2.0, 2.0]}
    env = sf_brax.make_env(CART, 1, "mjx", "xla", "cpu", config_overrides=overrides)
    assert env.reset(seed=0)[0][0, 0] == 2
    data = {x.split(".")[2].partition("[")[0] for x in env._envs.shape.state_fields if "data." in x}
    assert {"qpos", "qvel"} <= data and not {"xpos", "cinert", "geom_xmat"} & data


def test_a_named_randomiser_draws_a_model_for_each_episode():
    env = sf_brax.make_env(CART, 20, device="cpu", domain_randomizer=f"{cart.__file__}:heavier")
    masses = env.reset(seed=0)[0][:, 2]
    assert 2 < masses.min() < 3 < 5 < masses.max() < 6
    for step in range(1, 7):
        obs, *_, info = env.step(torch.ones(20, 1))
        np.testing.assert_allclose(info["final_obs"][:, 1], step * 0.1 / masses, rtol=1e-5)
    assert (obs[:, 2] != masses).all()


def test_it_trains_and_plays_with_the_preset_that_it_brings(train_alone, command, tmp_path, latest):
    run = train_alone(env=GRADED, train_for_env_steps=1000, critic_obs="joints,mass").succeed()
    assert "The actor observes joints, goal, and the critic joints, mass" in run.log
    config = json.loads((tmp_path / "Graded" / "config.json").read_text())
    brought = [config[name] for name in ("episode_length", "action_repeat", "clamp_actions")]
    assert brought == [12, 2, True] and config["domain_randomizer"] == f"{cart.__file__}:heavier"
    own = latest("Graded")["sf_brax"]
    assert len(set(own["samplers"][0]["obs"][-1].tolist())) == 48
    assert own["lasting"]["lasting['reach']"].abs().min() > 0
    flags = {"experiment": "Graded", "train_dir": tmp_path, "html": tmp_path / "cart.html"}
    command("sf_brax.enjoy", flags).succeed()
    assert flags["html"].exists()


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"reward_config.scales.nea": 1}, "Did you mean reward_config.scales.near?"),
        ({"goals": 1.0}, "goals of Cart must be like [-1.0, 1.0], not 1.0"),
        ({"impl": "warp"}, "impl cannot be set"),
        ({"domain_randomizer": f"{cart.__file__}:heavy"}, "Did you mean heavier?"),
        ({"domain_randomizer": f"{cart.__file__}:idle"}, "changes nothing that the env's step"),
        ({"domain_randomizer": f"{cart.__file__}:lone"}, "must return two models"),
        ({"domain_randomizer": f"{cart.__file__}:default_config"}, "(model, keys) failed with"),
    ],
)
def test_faults_are_named(kwargs, message):
    with pytest.raises(sf_brax.UsageError, match=re.escape(message)):
        sf_brax.make_env(CART, 1, device="cpu", **kwargs)


@pytest.mark.parametrize("engine", ["fused", "xla"])
def test_physics_that_is_not_mujocos_is_refused_unless_it_is_accepted(engine, caplog):
    late = f"{cart.__file__}:Late"
    sf_brax.make_env(late, 1, None, engine, "cpu", accept_physics_differences=True)
    assert "differs from C MuJoCo" in caplog.text
    with pytest.raises(sf_brax.UsageError, match=r"actuator.*its delay.*sensor.*--accept_physics"):
        sf_brax.make_env(late, 1, None, engine, "cpu")


@pytest.mark.parametrize("engine", ["fused", "xla"])
def test_c_mujoco_applies_each_agents_delay(engine):
    spec = EnvSpec(f"{cart.__file__}:Late", "own", physics="mujoco", accepts_differences=True)
    envs = BraxVectorEnv(open_envs(spec, engine, 2, 10, torch.device("cpu"), Threads()))
    envs.reset(seed=0)
    speeds = envs.step(torch.tensor([[1.0], [-1.0]]))[0][:, 1]
    np.testing.assert_allclose(speeds, np.array([1, -1]) * (0.05 - 0.02) / 2, rtol=1e-4)
