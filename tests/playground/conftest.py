import pytest

from sf_brax import extras
from sf_brax.envs.sources.playground import assets

collect_ignore_glob = ["test_*.py"] if extras.missing("playground") else []


@pytest.fixture(autouse=True)
def no_assets_and_no_download(monkeypatch):
    from mujoco_playground._src import mjx_env

    def refuse(*args):
        raise AssertionError("Playground tried to clone its assets.")

    monkeypatch.setattr(mjx_env, "_clone_with_progress", refuse)
    monkeypatch.delenv(assets.VARIABLE, raising=False)
