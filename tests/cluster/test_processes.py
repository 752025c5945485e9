"""Sweeps on one machine."""

import json
import os
import signal
from pathlib import Path

import psutil
import pytest

from sf_brax.hardware import system
from sf_brax.tools.cluster import task
from sf_brax.tools.cluster.allotments import share_cores
from sf_brax.tools.cluster.attempt import MAX_STALLS
from tests.cluster.conftest import (
    ENDLESS,
    LAUNCHERS,
    TINY,
    edit_manifest,
    saved_frames,
    write_sweep,
)
from tests.cluster.local_slurm import until


def test_the_small_sweep_runs_and_only_a_failed_run_is_started_again(launch, tmp_path):
    flags = TINY | {"run": LAUNCHERS / "small_cpu.toml", "train_for_env_steps": 1000}
    group = tmp_path / "runs" / "small_cpu" / "small_cpu_"
    damaged = group / "01_small_cpu_gam_0.99_see_1" / "checkpoint_p0" / "checkpoint_1_1.pth"
    damaged.parent.mkdir(parents=True)
    damaged.write_text("not a checkpoint")
    result = launch(**flags)
    assert (result.code, result.states) == (1, ["finished", "failed", "finished", "finished"])
    assert "can be loaded" in result.out
    config = json.loads((group / "02_small_cpu_gam_0.997_see_0" / "config.json").read_text())
    assert (config["gamma"], config["seed"]) == (0.997, 0)
    assert config["hf_folder"] == "small_cpu/small_cpu_/02_small_cpu_gam_0.997_see_0"

    damaged.unlink()
    result = launch(run=group.parent, train_dir=None)
    assert (result.code, result.states) == (0, ["finished"] * 4)
    assert result.err.count("Started ") == 1
    assert all(saved_frames(folder) > 1000 for folder in group.iterdir())
    assert "Nothing to start" in launch(**flags).err


def test_runs_share_the_machine_and_save_however_they_are_ended(launch, command, tmp_path):
    write_sweep(grid={"seed": [0, 1, 2]}, train_for_env_steps=ENDLESS, restart_behavior="restart")
    sweep = tmp_path / "runs" / "walk"
    folders = [sweep / "walk_" / f"0{seed}_walk_see_{seed}" for seed in range(3)]
    folders[0].mkdir(parents=True)
    (folders[0] / "sf_log.txt").write_text("of an older run")
    flags = {"run": "sweep.toml", "train_dir": "runs", "pause_between": 0, "max_parallel": 3}
    flags |= {"experiments_per_gpu": 1}
    launcher = command("sf_brax.launch", flags, {"CUDA_VISIBLE_DEVICES": "GPU-a,GPU-b"})
    until(lambda: saved_frames(folders[0]) and saved_frames(folders[1]))

    children = psutil.Process(launcher.process.pid).children()
    trainers = [each for each in children if "sf_brax.train" in each.cmdline()]
    assert sorted(each.environ()["CUDA_VISIBLE_DEVICES"] for each in trainers) == ["GPU-a", "GPU-b"]
    if system.IS_LINUX:
        cores = [core for each in trainers for core in each.cpu_affinity()]
        assert set(cores) == os.sched_getaffinity(0) and len(cores) == max(len(set(cores)), 2)
        maps = Path(f"/proc/{launcher.process.pid}/maps").read_text()
        assert "libtorch" not in maps and "jaxlib" not in maps
    else:
        told = sum(int(each.environ()["SF_BRAX_CORES"]) for each in trainers)
        assert 2 <= told <= max(os.cpu_count(), 2)
    assert launch("status").states == ["running", "running", "queued"]
    second = launch()
    assert second.code == 1 and "Nothing to start" in second.err and "--watch" in second.err

    assert launch("cancel", run=None).code == 0
    assert launcher.wait(60) == 1
    shown = launch("status")
    assert shown.states == ["cancelled"] * 3
    frames = saved_frames(folders[0])
    assert shown.rows[0][2] == f"{frames:,}"

    for number in (signal.SIGTERM, signal.SIGKILL):
        launcher = command("sf_brax.launch", flags | {"max_parallel": 1})
        until(lambda frames=frames: saved_frames(folders[0]) > frames)
        launcher.process.send_signal(number)
        assert launcher.wait(60) in (128 + signal.SIGTERM, -signal.SIGKILL)
        until(lambda launcher=launcher: not launcher.family())
        shown, frames = launch("status"), saved_frames(folders[0])
        assert shown.states[0] == "stopped" and shown.code == 0
        assert shown.rows[0][2] == f"{frames:,}"
    (old,) = (sweep / "walk_").glob("*_old*")
    assert (old / "sf_log.txt").read_text() == "of an older run"


def test_a_task_that_never_gets_to_train_stops_requeueing(launch, tmp_path, capsys):
    write_sweep(train_for_env_steps=ENDLESS)
    sweep = tmp_path / "runs" / "walk"
    damaged = sweep / "walk_" / "00_walk" / "checkpoint_p0" / "checkpoint_1_1.pth"
    damaged.parent.mkdir(parents=True)
    damaged.touch()
    assert launch().states == ["failed"]
    edit_manifest(sweep, seed="1")
    codes = [task.main([str(sweep / "launch"), "1", "0", "1e-9"]) for _ in range(MAX_STALLS)]
    assert codes == [128 + signal.SIGUSR1] * (MAX_STALLS - 1) + [1]
    assert "Raise --slurm_time" in capsys.readouterr().err


@pytest.mark.parametrize("cores", [1, 2, 7, 64])
def test_cores_are_shared_evenly(cores):
    for count in range(1, 70):
        shares = share_cores(range(10, 10 + cores), count)
        used = [core for share in shares for core in share]
        assert len(shares) == count and set(used) == set(range(10, 10 + cores))
        assert len(used) == max(cores, count)
        assert max(map(len, shares)) - min(map(len, shares)) <= 1
