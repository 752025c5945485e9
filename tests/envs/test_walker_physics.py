"""walker2d's pipelines: which one a run takes, what it is told, and the gait that it learns."""

import numpy as np
import pytest

from benchmarks.gait import gait
from benchmarks.mujoco_play import mujoco_return
from benchmarks.stock_play import NumpyPolicy
from sf_brax.envs.loading import load_env
from sf_brax.envs.spec import EnvSpec
from sf_brax.runs.resolve import SavedConfig, resolve


@pytest.fixture(scope="module")
def model():
    return load_env(EnvSpec("walker2d", "positional")).sys.mj_model


def test_the_tuned_preset_follows_the_pipeline_and_yields_to_flags():
    def sizes(saved=None, **flags):
        config = resolve({"env": "walker2d", **flags}, saved)
        return config.env.pipeline, config.env.env_agents, config.batch.samples

    assert sizes() == ("positional", 2048, 131_072)
    assert sizes(pipeline="mjx") == ("mjx", 512, 32_768)
    assert sizes(pipeline="mjx", env_agents=4096) == ("mjx", 4096, 262_144)
    assert sizes(pipeline="mjx", preset="reference") == ("mjx", 2048, 65_536)
    stored = SavedConfig({"env": "walker2d", "pipeline": "mjx", "env_agents": 2048}, frozenset())
    assert sizes(stored)[:2] == ("mjx", 2048)


@pytest.mark.parametrize("name", ["hopper", "walker2d", "ant"])
def test_the_envs_that_are_said_to_gain_speed_are_those_that_do(name):
    spec = EnvSpec(name, "positional")
    advice = spec.source.advice
    assert bool(advice(spec)) == (load_env(spec).sys.vel_damping > 0)
    assert not advice(EnvSpec(name, "mjx"))
    assert not advice(EnvSpec(name, "spring", kwargs_json='{"vel_damping": 0}'))


def test_the_gait_of_a_known_leap(model):
    """From 3 cm inside the floor and back, pushed forwards at 2 m/s² all the while."""
    t = np.linspace(0, 1, 101)
    poses = np.zeros((len(t), model.nq))
    poses[:, 0], poses[:, 1] = 3 * t + t**2, 9.81 / 2 * t * (1 - t) - 0.04 - 0.03
    found = gait(model, poses, 0.01)
    measured = [found.speed, *found.flight_acceleration, found.deepest, *found.steps_per_second]
    np.testing.assert_allclose(measured, [4, 2, -9.81, 0.03, 1, 1], atol=1e-4)


@pytest.mark.slow
def test_a_walker_that_learns_on_mjx_runs_in_mujoco_itself(train, tmp_path, model):
    flags = {"env": "walker2d", "pipeline": "mjx", "seed": 0, "train_for_env_steps": 6e6}
    run = train(small=False, serial_mode=True, async_rl=False, **flags).succeed()
    assert "mid-air" not in run.log
    assert mujoco_return(model, NumpyPolicy(tmp_path / "walker2d"), episodes=16) > 3000
