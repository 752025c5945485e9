import os
import shlex
import shutil
from pathlib import Path

import pytest

from tests.sharing.hub_server import WRITER, serving

STORED = Path(__file__).parents[1] / "data" / "format_1"


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path_factory):
    """Every test here, and every process that it starts, knows only this Hub and its token."""
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with serving() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path_factory.mktemp("hf_home")))
        monkeypatch.setenv("HF_TOKEN", WRITER)
        monkeypatch.setenv("HF_HUB_DISABLE_XET", "1")  # large files go through Git LFS instead
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        yield server


@pytest.fixture
def run(tmp_path):
    """A small walker2d run, 112 frames old."""
    return Path(shutil.copytree(STORED, tmp_path / "walker2d"))


@pytest.fixture
def call(tmp_path, capfd, monkeypatch):
    """Runs a command in this process and in `tmp_path`, checks its exit code, returns its log."""
    monkeypatch.chdir(tmp_path)

    def run_main(module, flags, code=0):
        returned = module.main([f"--train_dir={tmp_path}", "--device=cpu", *shlex.split(flags)])
        output = "".join(capfd.readouterr())
        assert returned == code, output
        return output

    return run_main


@pytest.fixture
def disk(tmp_path):
    return lambda: {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
