"""A live run whose folder is moved or deleted."""

import contextlib
import logging
import shutil

import pytest

from benchmarks.harness import scalars
from sf_brax.envs.prepare import PreparedEnv
from sf_brax.envs.shape import EnvShape
from sf_brax.envs.specify import env_spec
from sf_brax.errors import UsageError
from sf_brax.runs import config_file
from sf_brax.runs.directory import RunDirectory
from sf_brax.runs.formats import Snapshot, UpdateReport
from sf_brax.runs.listener import Listener
from sf_brax.runs.log import logging_to_console
from sf_brax.runs.recorder import Claim, Recorder
from sf_brax.settings.resolve import resolve
from tests.runs.conftest import DATA


@contextlib.contextmanager
def live(folder):
    """Records a run as the supervisor does. What it yields writes one of everything."""
    config = resolve({"env": "ant", "train_dir": str(folder.parent), "experiment": folder.name})
    with contextlib.closing(RunDirectory(folder)) as directory, logging_to_console() as run_log:
        claim = Claim(directory, config_file.document(config, "", ()))
        recorder = Recorder(config, claim, [None], run_log, Listener())
        recorder.open(PreparedEnv(env_spec(config.env), EnvShape(1, 1, ()), None))
        (record,) = recorder.policies

        def write(step):
            record.progress.update(UpdateReport(step, step, step, (0, 0, 0), None))
            record.scalars({"x": step})
            record.flush()
            record.checkpoints.offer(Snapshot(b"weights", step, step, None))
            logging.getLogger("sf_brax").info("At step %d", step)

        yield write
        assert recorder.finish(lambda: False)
        with pytest.raises(UsageError, match="is being trained"):
            RunDirectory(directory.path).inspect("resume")


def assert_whole(folder, steps):
    assert config_file.read(folder).values["env"] == "ant"
    assert (folder / "checkpoint_p0/checkpoint_000000002_2.pth").read_bytes() == b"weights"
    assert [step for step, _ in scalars(folder)["x"]] == steps
    assert "At step 2" in (folder / "sf_log.txt").read_text()


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize("is_taken", [False, True])
@pytest.mark.parametrize("fate", ["moved", "deleted"])
def test_the_run_keeps_a_whole_folder_and_stays_out_of_anothers(tmp_path, fate, is_taken):
    folder = tmp_path / "a"
    with live(folder) as write:
        write(1)
        while not list(folder.glob("checkpoint_p0/*.pth")):
            pass
        folder.rename(tmp_path / "b") if fate == "moved" else shutil.rmtree(folder)
        if is_taken:
            shutil.copytree(DATA / "format_1", folder)
        write(2)
    home = "b" if fate == "moved" else "a_rescued0001" if is_taken else "a"
    assert_whole(tmp_path / home, [1, 2] if fate == "moved" else [2])
    assert {path.name for path in tmp_path.iterdir()} == {home, *["a"] * is_taken}
    assert f"The run goes on in {tmp_path / home}" in (tmp_path / home / "sf_log.txt").read_text()
    assert not is_taken or contents(folder) == contents(DATA / "format_1")


def test_a_last_checkpoint_that_was_deleted_is_written_again(tmp_path):
    with live(tmp_path / "a") as write:
        write(2)
        while not list(tmp_path.glob("a/checkpoint_p0/*.pth")):
            pass
        shutil.rmtree(tmp_path / "a")
    assert (tmp_path / "a/checkpoint_p0/checkpoint_000000002_2.pth").read_bytes() == b"weights"


def test_a_folder_that_moves_while_the_run_starts_is_not_made_again(run):
    (run / ".lock").touch()
    with contextlib.closing(RunDirectory(run)) as directory:
        directory.inspect("resume")
        run.rename(run.with_name("b"))
        with pytest.raises(UsageError, match="moved or deleted meanwhile"):
            directory.claim("resume")
    assert not run.exists()


@pytest.mark.slow
def test_a_training_run_follows_its_folder_with_its_plots(train, tmp_path):
    run = train(train_for_env_steps=10**12, save_every_sec=0.2, diagnostics=True)
    run.wait_for("Saving ", 2)
    (tmp_path / "walker2d").rename(tmp_path / "moved")
    run.wait_for(f"Saving {tmp_path}/moved", 2)
    run.process.terminate()
    assert run.wait() == 143
    assert [path.name for path in tmp_path.iterdir()] == ["moved"]
