"""walker2d's pipelines: which one a run takes, what it is told, and the gait that it learns."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from benchmarks.conservation import gains
from benchmarks.gait import gait
from benchmarks.mujoco_play import mujoco_return
from benchmarks.stock_play import NumpyPolicy
from sf_brax import evaluate
from sf_brax.envs.loading import load_env
from sf_brax.envs.registry import default_pipeline, source_of
from sf_brax.envs.sources.brax.source import ENV_NAMES
from sf_brax.envs.spec import EnvSpec
from sf_brax.policy.trained import find_trained
from sf_brax.settings.resolve import resolve
from sf_brax.settings.saved import SavedConfig
from sf_brax.supervisor.plan import planned
from sf_brax.tools.cluster import manifest
from tests.runs.conftest import DATA


@pytest.fixture(scope="module")
def model():
    return load_env(EnvSpec("walker2d", "positional")).sys.mj_model


def test_the_tuned_preset_follows_the_pipeline_and_yields_to_flags():
    def sizes(saved=None, **flags):
        config = resolve({"env": "walker2d", "device": "cpu", **flags}, saved)
        return config.env.pipeline, config.env.env_agents, config.batch.samples

    assert sizes(pipeline="positional") == ("positional", 2048, 131_072)
    assert sizes() == ("mjx", 256, 16_384)
    assert sizes(env_agents=4096) == ("mjx", 4096, 262_144)
    assert sizes(preset="reference") == ("mjx", 2048, 65_536)
    stored = SavedConfig({"env": "walker2d", "pipeline": "mjx", "env_agents": 2048}, frozenset())
    assert sizes(stored)[:2] == ("mjx", 2048)


@pytest.mark.parametrize(
    ("flags", "scheduled"),
    [
        ({}, {"healthy_angle_range", "healthy_z_range"}),
        ({"env_kwargs": '{"healthy_z_range": [0.5, 3]}'}, {"healthy_angle_range"}),
        ({"algo": "SAC"}, set()),
        ({"engine": "sample_factory"}, set()),
        ({"preset": "reference"}, set()),
    ],
)
def test_the_presets_curriculum_gives_way_and_ends_at_the_task_itself(flags, scheduled):
    config = resolve({"env": "walker2d", "device": "cpu", **flags})
    points = json.loads(config.env.env_schedule)
    assert set(points) == scheduled
    assert all(each[-1] == [config.save.save_best_after, "1x"] for each in points.values())


@pytest.mark.parametrize("has_config", [True, False])
def test_a_stored_run_keeps_its_pipeline(has_config, tmp_path):
    run = Path(shutil.copytree(DATA / "format_4", tmp_path / "walker2d"))
    config = json.loads((run / "config.json").read_text())
    (run / "config.json").unlink()
    if has_config:  # as Sample Factory's, which names none
        theirs = {key: config[key] for key in ("env", "algo", "encoder_mlp_layers")}
        (run / "config.json").write_text(json.dumps(theirs))
    typed = {"env": "walker2d", "train_dir": str(tmp_path)}
    assert find_trained(typed).config.env.pipeline == "positional"
    with planned(typed, "", None) as (plan, _):
        assert plan.config.env.pipeline == "positional"


def test_a_stored_sweep_keeps_its_pipeline():
    stored = manifest.read(DATA / "manifest_1/launch")
    assert stored.sweep.runs[0].flags["env"] == "walker2d"
    assert "--pipeline=positional" in stored.arguments(0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ENV_NAMES)
def test_no_default_gains_energy_or_speed_from_nowhere(name):
    found = gains(name, default_pipeline(name))
    assert found.energy < 1.01 and (found.speed or 0) < 1.01


@pytest.mark.slow
def test_that_check_sees_the_flaw():
    assert gains("walker2d", "positional").speed == pytest.approx(np.e**2, rel=0.01)


@pytest.mark.parametrize("name", ["hopper", "walker2d", "ant"])
def test_the_envs_that_are_said_to_gain_speed_are_those_that_do(name):
    spec = EnvSpec(name, "positional")
    advice = source_of(spec.name).advice
    assert bool(advice(spec)) == (load_env(spec).sys.vel_damping > 0)
    assert not advice(EnvSpec(name, default_pipeline(name)))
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
def test_the_default_walker_runs_in_mujoco_itself(train, tmp_path, model, capfd):
    """Serial and synchronous, so that the result is the same each time."""
    flags = {"env": "walker2d", "seed": 0, "train_for_env_steps": 4e6, "diagnostics": False}
    run = train(small=False, serial_mode=True, async_rl=False, device="cpu", **flags).succeed()
    assert "mid-air" not in run.log
    by_hand = mujoco_return(model, NumpyPolicy(tmp_path / "walker2d"), episodes=32)
    played = "--env walker2d --physics mujoco --eval_deterministic False --max_num_episodes 32"
    # The run is still on its curriculum, which lets it sink lower than the task's own rules do.
    rules = '--env_kwargs={"healthy_z_range": [0.8, 2.0], "healthy_angle_range": [-1.0, 1.0]}'
    assert evaluate.main([*played.split(), rules, "--json", f"--train_dir={tmp_path}"]) == 0
    assert by_hand > 1500
    assert json.loads(capfd.readouterr().out)["return"] == pytest.approx(by_hand, rel=0.35)
