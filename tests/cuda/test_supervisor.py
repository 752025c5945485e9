"""The real supervisor and its processes, on the stand-in driver."""

import json

import pytest

from sf_brax import extras
from tests.conftest import PLAIN

needs_playground = pytest.mark.skipif(bool(extras.missing("playground")), reason="no Playground")
WARP = {"env": "CartpoleBalance", "pipeline": "warp", "env_agents": 4, "serial_mode": True}


@pytest.fixture
def pretend(command, tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)

    def start(machine, **flags):
        flags = {**PLAIN, "device": "auto", "train_dir": tmp_path, **flags}
        return command("tests.cuda.pretend", flags, {"DRIVER": json.dumps(machine)})

    return start


def test_a_driver_too_old_for_torch_is_named_once_and_the_cpu_trains(pretend):
    log = pretend({"version": 12040}, train_for_env_steps=1, serial_mode=True).succeed().log
    assert log.count("supports CUDA 12.4, and this torch is built for CUDA 13") == 1
    assert "CPU threads" in log
    assert "Restarting" not in log


@needs_playground
def test_warp_gets_past_the_compilers_process(pretend):
    run = pretend({}, **WARP)
    run.wait_for("Compiling CartpoleBalance on warp with XLA")


@needs_playground
@pytest.mark.slow
def test_warp_trains(pretend, latest):
    """On Warp's CPU device."""
    log = pretend({}, train_for_env_steps=100, **WARP).succeed().log
    assert "CartpoleBalance on warp. Engine: XLA" in log
    assert latest("CartpoleBalance")["train_step"] == 16
