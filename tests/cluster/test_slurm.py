"""Sweeps on a real Slurm, whose arrays hold two tasks at most."""

import json
import os
import re
import signal
import sys
from pathlib import Path

import psutil
import pytest

from benchmarks.harness import as_flags
from tests.cluster.conftest import (
    ENDLESS,
    LAUNCHERS,
    TINY,
    edit_manifest,
    saved_frames,
    write_sweep,
)
from tests.cluster.local_slurm import free_ports, until

SLURM = {"backend": "slurm", "slurm_gpus_per_job": 0}
# As Sample Factory's templates do, this one goes on after the run and would resubmit it.
TEMPLATE = """#!/bin/bash -eu
#SBATCH --mem=100M --comment=from_template
echo "Running $CMD"
timeout $TIMEOUT $CMD || [[ $$? != 124 ]] || sbatch $PARTITION--gres=gpu:$GPU -c $CPU $FILENAME
echo after the run
"""


def meet_on_loopback(monkeypatch):
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("MASTER_PORT", str(free_ports(1)[0]))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def test_arrays_run_to_the_end_through_a_requeue_and_a_preemption(cluster, launch, tmp_path):
    name = """it's "5%a" $HOME `touch x` $(touch x) #1"""
    sweep = tmp_path / "runs" / name
    grid = {"gamma": [0.9, 0.8, 0.7]}
    write_sweep(name, grid, train_for_env_steps=ENDLESS, restart_behavior="overwrite")
    folders = [sweep / f"{name}_" / f"0{i}_{name}_gam_{g}" for i, g in enumerate(grid["gamma"])]
    Path("template.sh").write_bytes(TEMPLATE.replace("\n", "\r\n").encode("utf-8-sig"))
    flags = SLURM | {"max_parallel": 2, "slurm_sbatch_template": "template.sh"}
    flags |= {"slurm_partition": "usual", "slurm_account": "lab", "slurm_time": "2:00:00"}
    first = launch(**flags, slurm_mem="200M")
    array, second_array = re.findall(r"Submitted job (\d+)", first.err)
    until(lambda: saved_frames(folders[0]) and saved_frames(folders[1]))

    job = cluster.job(f"{array}_1")
    assert job["JobId"] == array  # the task whose own id would requeue its whole array
    wanted = {"Account": "lab", "TimeLimit": "02:00:00", "MinMemoryNode": "200M", "NumCPUs": "2"}
    assert job.items() >= (wanted | {"Comment": "from_template"}).items()
    assert launch("status").states == ["running", "running", "queued"]
    again = launch(**flags)
    assert again.code == 0 and "Nothing to start" in again.err

    edit_manifest(sweep, train_for_env_steps="2000")  # from each run's next start
    cluster("scancel", "--batch", "--signal=USR1", f"{array}_1")
    until(lambda: cluster.job(f"{array}_1")["Restarts"] == "1")
    assert cluster.job(f"{array}_0").items() >= {"Restarts": "0", "JobState": "RUNNING"}.items()
    assert cluster.job(f"{second_array}_0")["Reason"] == "Dependency"
    cluster("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--wrap=true")

    done = launch("status", watch=True, watch_interval=0.5)
    assert (done.code, done.states) == (0, ["finished"] * 3)
    assert [row[2] for row in done.rows] == [f"{saved_frames(f):,}" for f in folders]
    logs = [path.read_text() for path in sorted((sweep / "launch" / "logs").glob("*.out"))]
    for log, folder, stop in zip(logs, folders, ["SIGTERM", "SIGUSR1"], strict=False):
        before, after = log.split("(requeues: 1)")
        assert f"Received {stop}" in before and "(requeues: 0)" in before
        (stopped_at,) = re.findall(r"Collected \{0: (\d+)\}", before)
        assert f"_{stopped_at}.pth" in after or f"finished, at {stopped_at} frames" in after
        assert saved_frames(folder) >= int(stopped_at) > 0
    assert "PREEMPTION" in logs[0] and "after the run\nRequeueing" in logs[1]
    assert not Path("x").exists()
    frozen = json.loads((sweep / "launch" / "manifest.json").read_text())["runs"]
    configs = [json.loads((folder / "config.json").read_text()) for folder in folders]
    assert [str(config["seed"]) for config in configs] == [run["flags"]["seed"] for run in frozen]
    assert "Nothing to start" in launch(**flags).err


def test_failures_are_reported_and_a_cancelled_sweep_stays_cancelled(cluster, launch, tmp_path):
    sweep = tmp_path / "runs" / "walk"
    write_sweep(grid={"seed": [0, 1, 2, 3]}, train_for_env_steps=ENDLESS)
    folders = [sweep / "walk_" / f"0{seed}_walk_see_{seed}" for seed in range(4)]
    refused = launch(**SLURM, slurm_partition="nowhere")
    assert refused.code == 1 and "nvalid partition" in refused.err
    assert launch("status").states == ["new"] * 4

    damaged = folders[1] / "checkpoint_p0" / "checkpoint_000000001_1.pth"
    damaged.parent.mkdir(parents=True)
    damaged.write_text("not a checkpoint")
    Path("template.sh").write_text('((SF_BRAX_RUN)) || { echo "no such module"; exit; }\n')
    flags = {"backend": "slurm", "slurm_cpus_per_gpu": 1, "max_parallel": 1}
    assert launch(**flags, slurm_sbatch_template="template.sh").code == 0
    until(lambda: saved_frames(folders[2]))
    shown = launch("status")
    assert (shown.code, shown.states) == (1, ["failed", "failed", "running", "queued"])
    assert "no such module" in shown.out and "can be loaded" in shown.out
    running = shown.rows[2][6]
    assert "gpu:1" in cluster.job(running)["TresPerNode"]

    assert launch("cancel").code == 0
    assert not cluster("squeue", "--noheader")
    assert cluster.job(running).items() >= {"JobState": "CANCELLED", "Restarts": "0"}.items()
    shown = launch("status")
    assert shown.states == ["failed", "failed", "cancelled", "cancelled"]
    assert shown.rows[2][2] == f"{saved_frames(folders[2]):,}"

    # Run 2 is past this target, and the template now fails the others.
    edit_manifest(sweep, train_for_env_steps="1")
    Path("template.sh").write_text("((SF_BRAX_RUN == 2)) || exit\n")
    flags = SLURM | {"slurm_sbatch_template": "template.sh", "watch": True, "watch_interval": 0.5}
    result = launch(**flags)
    assert (result.code, result.states) == (1, ["failed", "failed", "finished", "failed"])
    assert re.findall(r"\(runs: (\d)\)", launch(**flags).err) == ["2", "1"]


@pytest.mark.slow
def test_two_nodes_restart_after_a_lost_rank_and_requeue_when_warned(
    cluster, monkeypatch, tmp_path
):
    meet_on_loopback(monkeypatch)
    monkeypatch.setenv("PYTHON", sys.executable)
    monkeypatch.setenv("MAX_RESTARTS", "1")
    flags = TINY | {"train_dir": tmp_path, "restart_behavior": "overwrite"}
    script = str(LAUNCHERS / "multi_node.sbatch")
    arguments = as_flags(flags | {"train_for_env_steps": ENDLESS})
    job = cluster("sbatch", "--parsable", "--output=job.out", script, *arguments)
    output, run = tmp_path / "job.out", tmp_path / "walker2d"

    def trains_on(starts):
        until(lambda: output.exists() and output.read_text().count("on 2 ranks") == starts)
        frames = saved_frames(run)
        until(lambda: saved_frames(run) > frames)

    def lose_a_rank():
        for process in psutil.process_iter(["cmdline"]):
            words = process.info["cmdline"] or []
            is_rank = words[1:3] == ["-m", "sf_brax.train"] and f"--train_dir={tmp_path}" in words
            if is_rank and process.environ()["SLURM_PROCID"] == "1":
                return os.kill(process.pid, signal.SIGKILL)
        raise AssertionError("rank 1 is not running")

    trains_on(1)
    assert cluster.job(job)["NumNodes"] == "2"
    cluster("scancel", "--batch", "--signal=USR1", job)
    trains_on(2)
    assert cluster.job(job)["Restarts"] == "1"
    lose_a_rank()
    trains_on(3)
    lose_a_rank()
    until(lambda: cluster.job(job)["JobState"] == "FAILED")
    log = output.read_text()
    assert "Restart 1 of 1" in log and "MAX_RESTARTS=1 is used up" in log
    assert log.count("Loading state from checkpoint") >= 2 and "Deleting the old" not in log


def test_a_template_can_give_each_run_two_nodes(cluster, launch, monkeypatch, tmp_path):
    meet_on_loopback(monkeypatch)
    write_sweep(train_for_env_steps=2000)
    Path("template.sh").write_text("#SBATCH --nodes=2\nsrun $CMD\n")
    result = launch(**SLURM, slurm_sbatch_template="template.sh", watch=True, watch_interval=0.5)
    assert (result.code, result.states) == (0, ["finished"])
    run = tmp_path / "runs" / "walk" / "walk_" / "00_walk"
    assert "Training on 2 ranks" in (run / "sf_log.txt").read_text()
    assert result.rows[0][2] == f"{saved_frames(run):,}"
