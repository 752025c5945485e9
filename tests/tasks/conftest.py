import fcntl
import shutil
from pathlib import Path

import pytest

from benchmarks.harness import Command
from tests.robots.models import PICKER, PUP
from tests.sharing.conftest import call, hub  # noqa: F401

ENV, LIFT = f"velocity:{PUP}", f"lift:{PICKER}"


@pytest.fixture(scope="session")
def once(tmp_path_factory, worker_id):
    """Runs a command once for all of pytest's workers. Gives their folder, and its log."""
    folder = tmp_path_factory.getbasetemp()
    folder = (folder if worker_id == "master" else folder.parent) / "tasks"
    folder.mkdir(exist_ok=True)

    def run(module, **flags):
        with (folder / f"{flags.get('experiment', module)}.log").open("a+") as log:
            fcntl.flock(log, fcntl.LOCK_EX)
            log.seek(0)
            if not (text := log.read()):
                log.write(text := Command(module, {"train_dir": folder, **flags}).succeed().log)
        return folder, text

    return run


@pytest.fixture(scope="session")
def first_steps(once):
    """The example's quadruped, trained until it walks. Its folder, and its log."""
    flags = {"train_for_env_steps": 2_500_000, "seed": 1, "async_rl": False, "serial_mode": True}
    folder, log = once("sf_brax.train", env=ENV, device="cpu", diagnostics=False, **flags)
    return folder / "pup", log


@pytest.fixture(scope="session")
def trained_picker(once):
    """The folder of the example's arm, trained until it lifts. Only slow tests can afford it."""
    flags = {"experiment": "picker", "seed": 1, "async_rl": False, "serial_mode": True}
    flags["train_for_env_steps"] = 2_000_000
    return once("sf_brax.train", env=LIFT, device="cpu", diagnostics=False, **flags)[0] / "picker"


@pytest.fixture
def pup(first_steps, tmp_path):
    """A copy of that run."""
    return Path(shutil.copytree(first_steps[0], tmp_path / "pup"))
