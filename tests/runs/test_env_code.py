"""A run's record of its own env."""

import hashlib
import json
import shutil
import sys

import pytest

from sf_brax import train
from sf_brax.envs import watched_files as files
from sf_brax.envs.spec import EnvSpec
from sf_brax.policy.trained import find_trained
from sf_brax.runs import env_code, env_record
from sf_brax.tools.hub.place import local_files
from sf_brax.tools.inspection.run import load_run
from sf_brax.tools.inspection.tasks import task_names
from tests.runs.conftest import DATA

TEXTS = {
    "envs/arm.py": "REWARD = +1\n",
    "envs/__init__.py": "",
    "models/arm.xml": "<mujoco/>",
    "password.txt": "secret",
}


@pytest.fixture
def spec(tmp_path, monkeypatch):
    """Of an env that has just been loaded, and has read all of `TEXTS`."""
    monkeypatch.setenv("SF_BRAX_CACHE", str(tmp_path / "cache"))
    for name, text in TEXTS.items():
        (tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "project" / name).write_text(text)
    spec = EnvSpec(f"{tmp_path}/project/envs/arm.py:Arm", "own")
    files.remember(spec, [str(tmp_path / "project" / name) for name in TEXTS])
    return spec


def copies(run):
    return {path.read_text() for path in (run / "env_code").glob("*-*")}


def test_every_version_is_kept_and_a_change_is_named(run, spec, tmp_path, caplog):
    for frames in (0, 50):
        env_code.keep(run, spec, frames)
        env_code.warn_of_changes(run, spec)
    assert not caplog.text and copies(run) == set(TEXTS.values()) - {"secret"}
    before = load_run(run, 0)
    (path := tmp_path / "project/envs/arm.py").write_text("REWARD = -1\n")
    env_code.warn_of_changes(run, spec)
    assert f"returns may differ: {path}. " in caplog.text
    env_code.keep(run, spec, 112)
    assert {"REWARD = +1\n", "REWARD = -1\n"} <= copies(run)
    assert [record.frames for record in env_record.read(run)] == [0, 112]
    assert len(set(task_names([before, load_run(run, 0)]))) == 2
    assert not any("env_code" in name for name in local_files(run))


def test_a_project_that_has_moved_is_compared_where_it_is_now(run, spec, tmp_path, caplog):
    env_code.keep(run, spec, 0)
    moved = (tmp_path / "project").rename(tmp_path / "moved")
    for again in (
        EnvSpec(f"{moved}/envs/arm.py:Arm", "own"),
        EnvSpec("envs.arm:Arm", "own", folder=str(moved)),
    ):
        env_code.warn_of_changes(run, again)
    assert not caplog.text and "envs.arm" not in sys.modules
    (moved / "models/arm.xml").write_text("<mujoco><option/></mujoco>")
    env_code.warn_of_changes(run, again)
    assert f"differ: {moved}/models/arm.xml. " in caplog.text


def test_large_files_keep_only_a_digest_and_other_envs_nothing(run, spec, monkeypatch):
    env_code.keep(run, EnvSpec("walker2d", "positional"), 0)
    assert not (run / "env_code").exists()
    monkeypatch.setattr(env_code, "MAX_BYTES", 10)
    env_code.keep(run, spec, 0)
    assert copies(run) == {"", "<mujoco/>"} and len(env_record.read(run)[0].files) == 4


def test_the_stored_sample_opens_and_a_damaged_one_costs_a_warning(run, spec, caplog):
    shutil.copytree(DATA / "env_code_1", run / "env_code")
    (record,) = env_record.read(run)
    copy = (run / "env_code" / record.copy_of(record.entry)).read_bytes()
    assert record.files == {record.entry: hashlib.sha256(copy).hexdigest()}
    env_code.warn_of_changes(run, spec)
    assert not caplog.text
    (run / "env_code/index.json").write_text(damaged := '{"version": 1, "records": [3]}')
    env_code.warn_of_changes(run, spec)
    env_code.keep(run, spec, 0)
    assert caplog.text.count("damaged") == 2
    assert (run / "env_code/index.json").read_text() == damaged


def test_a_resume_lists_the_settings_that_it_changes(run, capfd):
    flags = [f"--train_dir={run.parent}", "--experiment=walker2d", "--train_for_env_steps=200"]
    # The bad repository ends it before any worker starts.
    assert train.main([*flags, "--gamma=0.5", "--num_epochs=1", "--hf_repository=x"]) == 2
    said = "from the last start: train_for_env_steps 100 -> 200, gamma 0.99 -> 0.5\n"
    assert said in capfd.readouterr().err


def test_loading_a_policy_warns_of_a_changed_env(run, spec, tmp_path, caplog):
    config = json.loads((run / "config.json").read_text()) | {"env": spec.name, "pipeline": "own"}
    (run / "config.json").write_text(json.dumps(config))
    env_code.keep(run, spec, 0)
    (tmp_path / "project/models/arm.xml").unlink()
    find_trained({"train_dir": str(tmp_path), "experiment": run.name})
    assert "The env has changed" in caplog.text
