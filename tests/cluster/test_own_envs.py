"""Sweeps over a user's envs and Gymnasium's."""

import shutil
from pathlib import Path

import pytest

from tests.cluster.conftest import edit_manifest, saved_frames, write_sweep
from tests.envs import toys


@pytest.mark.slow
def test_a_sweep_over_envs_goes_on_from_another_folder(launch, tmp_path, monkeypatch):
    shutil.copy(toys.__file__, "mine.py")
    write_sweep(grid={"env": ["./mine.py:Homing", "gymnasium:CartPole-v1"]}, train_for_env_steps=0)
    Path("sweep.toml").write_text(Path("sweep.toml").read_text().replace('env = "walker2d"', ""))
    assert (result := launch()).states == ["finished"] * 2, result
    assert launch().code == 0  # the file's relative path is no change to the frozen runs
    sweep = tmp_path / "runs" / "walk"
    edit_manifest(sweep, train_for_env_steps="500")
    monkeypatch.chdir(sweep)
    assert launch(run=sweep, train_dir=None).states == ["finished"] * 2
    for name in ("00_walk_env_Homing", "01_walk_env_CartPole-v1"):
        assert saved_frames(sweep / "walk_" / name) == 768


@pytest.mark.parametrize("env", ["absent.py:Arm", "absent.arm:Arm", "gymnasium:Absent-v0"])
def test_an_env_that_is_not_there_starts_nothing(launch, env):
    write_sweep(env=env)
    result = launch()
    assert result.code == 2 and "absent" in result.err.lower() and not Path("runs").exists()
