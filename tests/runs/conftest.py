import shutil
from pathlib import Path

import pytest

DATA = Path(__file__).parents[1] / "data"


@pytest.fixture
def run(tmp_path):
    """A small walker2d run, 112 frames old."""
    return Path(shutil.copytree(DATA / "format_1", tmp_path / "walker2d"))


@pytest.fixture
def disk(tmp_path):
    return lambda: {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
