"""No command deletes or replaces what is not the run's."""

import contextlib
import json
import shutil

import pytest

from sf_brax import train, world_model
from sf_brax.errors import UsageError
from sf_brax.runs import checkpoint_files, config_file
from sf_brax.runs.directory import RunDirectory
from tests.runs.conftest import DATA

SAMPLE_FACTORYS = {"algo": "APPO", "env": "ant", "gamma": 0.9, "cli_args": {}}


def start(folder, behavior):
    with contextlib.closing(RunDirectory(folder)) as directory:
        directory.inspect(behavior)
        directory.claim(behavior)


def names(folder):
    return {path.name for path in folder.iterdir()} - {".lock", ".bystanders.json"}


@pytest.mark.parametrize("behavior", ["resume", "restart", "overwrite"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("config.json", '{"my": "settings"}'),
        ("config.json", '{"env": "production", "algo": "gzip"}'),
        ("config.json", "// not even JSON"),
        ("cfg.json", "{}"),
        (".lock", "pid=1"),
        ("git.diff", "my patch"),
        ("diagnostics/step_1/scan.png", "mine"),
    ],
)
def test_a_folder_is_no_run_for_a_files_name(tmp_path, disk, capfd, behavior, name, text):
    (path := tmp_path / "app" / name).parent.mkdir(parents=True)
    path.write_text(text)
    (tmp_path / "app/thesis.txt").write_text("years")
    before = disk()
    flags = [f"--train_dir={tmp_path}", "--experiment=app", f"--restart_behavior={behavior}"]
    assert train.main([*flags, "--env=walker2d", "--train_for_env_steps=0"]) == 2
    assert world_model.main(["train", *flags, f"--dataset={DATA}/world_model_1/data"]) == 2
    assert capfd.readouterr().err.count("is not an experiment") == 2
    assert disk() == before


@pytest.mark.parametrize("name", ["config.json", "cfg.json"])
def test_sample_factorys_folder_is_a_run_before_its_first_checkpoint(tmp_path, name):
    (tmp_path / name).write_text(json.dumps(SAMPLE_FACTORYS))
    assert config_file.read(tmp_path).values["gamma"] == 0.9
    start(tmp_path, "overwrite")
    assert not names(tmp_path)


def test_a_runs_damaged_config_can_be_set_aside_and_a_foreign_one_is_not_replaced(run):
    (run / "config.json").write_text('{"my": "settings"}')
    with pytest.raises(UsageError, match="not a run's"):
        config_file.read(run)
    (run / "config.json").write_text('{"sf_brax_ver')
    start(run, "restart")
    assert names(run.with_name("walker2d_old0001")) == {"config.json", "checkpoint_p0"}


def test_what_was_there_before_the_run_outlives_it(tmp_path):
    (tmp_path / "thesis.txt").write_text("years")
    start(tmp_path, "resume")
    sample = DATA / "bystanders_1/.bystanders.json"
    assert (tmp_path / sample.name).read_bytes() == sample.read_bytes()
    for _ in range(2):
        shutil.copytree(DATA / "format_1", tmp_path, dirs_exist_ok=True)
        start(tmp_path, "resume")
        start(tmp_path, "overwrite")
        assert names(tmp_path) == {"thesis.txt"}


def test_only_our_own_temporaries_are_tidied_away(run):
    for name in (".notes.partial", ".config.json.0123abcd.partial"):
        (run / name).touch()
    start(run, "resume")
    assert names(run) == {"config.json", "checkpoint_p0", ".notes.partial"}


@pytest.mark.parametrize("inner", ["format_1", "world_model_1/data", "manifest_1"])
def test_overwrite_spares_other_work_inside_the_run(run, disk, inner):
    shutil.copytree(DATA / inner, run / "deep/down")
    before = disk()
    with pytest.raises(UsageError, match=r"would also delete .*deep/down"):
        start(run, "overwrite")
    assert disk() == before


def test_a_dataset_is_no_run_for_its_lock(tmp_path):
    shutil.copytree(DATA / "world_model_1/data", tmp_path / "data")
    (tmp_path / "data/.lock").write_text("process 1 on host")
    with pytest.raises(UsageError, match="is not an experiment"):
        start(tmp_path / "data", "overwrite")


def test_a_checkpoint_that_was_set_aside_is_never_replaced(run):
    for text in "abc":
        (run / "checkpoint_p0/checkpoint_000000099_999.pth").write_text(text)
        checkpoint_files.newest(run).set_aside_passed_over()
    kept = [path.read_text() for path in (run / "checkpoint_p0/set_aside").iterdir()]
    assert sorted(kept) == ["a", "b", "c"]


def test_checkpoints_without_a_config_are_announced_and_no_world_models_to_replace(run, capfd):
    (run / "config.json").unlink()
    flags = [f"--train_dir={run.parent}", "--experiment=walker2d"]
    assert train.main([*flags, "--env=walker2d", "--train_for_env_steps=1"]) == 0
    assert "has checkpoints but no config.json" in capfd.readouterr().err
    assert world_model.main(["train", *flags, f"--dataset={DATA}/world_model_1/data"]) == 2
    assert "would replace them" in capfd.readouterr().err
