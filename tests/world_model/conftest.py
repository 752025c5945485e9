import shutil

import pytest

from benchmarks.harness import Command, as_flags, train
from sf_brax import world_model
from tests.conftest import PLAIN

RECORDING = {"experiment": "walker2d", "steps": 6000, "episode_length": 180, "device": "cpu"}
TINY = {"latent_size": 8, "hidden_size": 32, "batch_size": 64, "seed": 3, "device": "cpu"}
TINY |= {"num_threads": 1, "diagnostics": False}


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """A folder with a run that has checkpoints of three ages, and its recording in `data`."""
    folder = tmp_path_factory.mktemp("made")
    flags = PLAIN | {"serial_mode": True, "keep_checkpoints": 3, "train_dir": folder}
    # Only a run's last checkpoint is certain: a busy writer skips to the newest snapshot.
    for frames in (300, 700, 1100):  # one update of 384 frames each
        train(**flags, train_for_env_steps=frames).succeed()
    flags = RECORDING | {"train_dir": folder, "output": folder / "data"}
    Command("sf_brax.world_model record", flags).succeed()
    return folder


@pytest.fixture
def data(made, tmp_path):
    """A copy of both in `tmp_path`. Gives the recording's folder."""
    shutil.copytree(made, tmp_path, dirs_exist_ok=True)
    return tmp_path / "data"


@pytest.fixture
def call(tmp_path, capfd):
    """Runs a command in this process. Gives its output and its log."""

    def run(name, code=0, **flags):
        got = world_model.main([name, *as_flags({"train_dir": tmp_path, **flags})])
        output, log = capfd.readouterr()
        assert got == code, log
        return output, log

    return run
