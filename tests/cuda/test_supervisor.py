"""The real supervisor and its processes, on the stand-in driver."""

import contextlib
import json
import os
import signal

import pytest

from benchmarks.harness import scalars
from sf_brax import extras, make_trainer
from tests.conftest import PLAIN
from tests.trainer.test_overlap import KINDS
from tests.trainer.test_trainer import trained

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


@pytest.mark.slow
def test_one_graph_is_the_default_and_survives_a_kill(
    pretend, cuda, monkeypatch, latest, differences, tmp_path
):
    """The run is killed, evaluated and stopped, and still has the bits of an unbroken trainer."""
    monkeypatch.setenv("STREAMS", "")
    settings = PLAIN | KINDS["scheduled"] | {"num_threads": 1, "train_for_env_steps": 10**12}
    settings |= {"save_best_after": 10**12, "preset": "reference"}
    watched = {"device": "auto", "save_every_sec": 0.2, "eval_every_steps": 2000, "eval_agents": 4}
    run = pretend({}, **settings | watched)
    run.wait_for(r"Saving .*_(\d+)\.pth")
    pid = run.pid_of("LearnerWorker_p0")
    assert run.pid_of("RolloutWorker_w0") == pid
    os.kill(pid, signal.SIGKILL)
    run.wait_for("The iteration runs as one CUDA graph", 2)
    run.wait_for("Eval at step", run.log.count("Eval at step") + 2)
    run.process.terminate()
    assert run.wait() == 128 + signal.SIGTERM
    assert "more slowly" not in run.log
    assert "perf/learner_wait_share" not in scalars(tmp_path / "walker2d")
    assert json.loads((tmp_path / "walker2d/config.json").read_text())["serial_mode"] is None
    saved = latest()
    with contextlib.closing(make_trainer(settings)) as trainer:
        updates = saved["env_steps"] // trainer.config.batch.samples
        assert not differences(trained(trainer, updates), saved)


@needs_playground
@pytest.mark.slow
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
