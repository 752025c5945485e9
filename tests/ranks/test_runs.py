"""Real runs of several ranks."""

import os
import re
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

from benchmarks.harness import COLLECTED, as_flags, scalars
from tests.conftest import SMALL
from tests.envs.test_curricula import CLIMB
from tests.faults.test_supervision import assert_nothing_is_left

PER_RANK = SMALL["env_agents"] * SMALL["rollout"]
FOR_EVER = {"train_for_env_steps": 10**9, "save_every_sec": 0.3}


def test_ranks_count_together_and_only_the_first_writes(ranks, train, tmp_path, latest):
    elsewhere = tmp_path / "elsewhere"
    first, second = ranks(
        seed=None,
        train_for_env_steps=10 * PER_RANK,
        eval_every_steps=4 * PER_RANK,
        episode_length=20,
        each=lambda rank: {"train_dir": elsewhere, "rollout": 5} if rank else {},
    )
    assert first.succeed().wait_for(COLLECTED)[0] == str(12 * PER_RANK)
    assert "Training on 2 ranks" in first.log
    assert "Collected" not in second.succeed().log
    assert not elsewhere.exists()
    assert latest()["train_step"] == 6 * 4
    seen = latest()["model"]["returns_normalizer.count"].item()
    assert seen == 1 + 12 * PER_RANK
    assert scalars(tmp_path / "walker2d")["perf/bytes_per_update"][-1][1] > 0

    alone = train(train_for_env_steps=13 * PER_RANK, serial_mode=True).succeed()
    assert f"self.env_steps={12 * PER_RANK}" in alone.log
    assert latest()["env_steps"] == 14 * PER_RANK


def test_faults_restart_or_stop_every_rank(ranks, latest):
    first, second = ranks(launcher="srun", **FOR_EVER)
    first.wait_for("Saving ")
    (worker,) = (p for p in second.family() if "spawn_main" in " ".join(p.cmdline()))
    worker.kill()
    resumed = int(first.wait_for(r"Restarting the workers from frame (\d+)"))
    assert re.search(r"On rank 1: .* was killed by SIGKILL", first.log)
    first.wait_for(f"self.env_steps={resumed}")
    first.wait_for("Saving ", len(re.findall("Saving ", first.log)) + 2)

    second.process.send_signal(signal.SIGUSR1)
    assert (first.wait(60), second.wait(60)) == (128 + signal.SIGUSR1,) * 2
    stopped = latest()["env_steps"]
    assert stopped > resumed
    assert first.log.count("Restarting") == 1

    first, second, third = ranks(3, **FOR_EVER)
    first.wait_for("Saving ")
    assert f"self.env_steps={stopped}" in first.log
    os.killpg(third.process.pid, signal.SIGKILL)
    assert (first.wait(60), second.wait(60)) == (1, 1)
    assert "Lost rank 2" in first.log
    assert latest()["env_steps"] > stopped
    assert (latest()["env_steps"] - stopped) % (3 * PER_RANK) == 0


@pytest.mark.slow
def test_a_frozen_first_rank_is_given_up(ranks):
    first, second = ranks(heartbeat_reporting_interval=5, **FOR_EVER)
    first.wait_for("Saving ")
    os.killpg(first.process.pid, signal.SIGSTOP)
    assert second.wait(60) == 1
    assert "Lost rank 0" in second.log
    assert_nothing_is_left(second)


def test_bad_input_stops_every_rank(ranks, tmp_path):
    for rank in ranks(num_policies=2):
        assert rank.wait(120) == 2
        assert "A population trains on one machine" in rank.log
    assert not list(tmp_path.iterdir())


def test_srun_tasks_with_their_own_experiments_train_alone(ranks, latest):
    started = ranks(launcher="srun", train_for_env_steps=0, each=lambda k: {"experiment": f"e{k}"})
    for number, run in enumerate(started):
        run.succeed()
        assert latest(f"e{number}")["env_steps"] == PER_RANK


@pytest.mark.slow
def test_torchrun_restarts_the_job_after_a_lost_rank(tmp_path, latest):
    flags = SMALL | FOR_EVER | {"train_dir": tmp_path, "serial_mode": True, "train_for_seconds": 3}
    launcher = ["torch.distributed.run", "--nproc_per_node=2", "--max_restarts=1"]
    launcher += ["--rdzv_backend=c10d", "--rdzv_endpoint=127.0.0.1:0", "--local_addr=127.0.0.1"]
    command = [sys.executable, "-m", *launcher, "-m", "sf_brax.train", *as_flags(flags)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as job:
        try:
            next(line for line in job.stderr if "Saving " in line)
            tasks = psutil.Process(job.pid).children()
            next(task for task in tasks if task.environ().get("RANK") == "1").kill()
            log = job.stderr.read()
            assert job.wait() == 0, log
        finally:
            job.terminate()
    resumed = int(re.search(r"self.env_steps=(\d+)", log)[1])
    assert 0 < resumed < latest()["env_steps"]


@pytest.mark.slow
def test_ranks_share_a_schedule_and_each_resumes_its_own_levels(ranks, tmp_path, latest):
    def train_until(updates):
        for rank in ranks(**CLIMB, train_for_env_steps=2 * updates * PER_RANK - 1):
            rank.succeed()
        lasting = latest("Ladder")["sf_brax"]["lasting"]
        return [lasting[f"lasting{x}"].view(2, -1) for x in ("['level']", "['luck'][0]")]

    levels, luck = train_until(4)
    assert (levels == 7).all() and (luck[0] != luck[1]).all()
    assert abs(luck[0].mean() - luck[1].mean()) < 0.1 * luck.mean()  # by the schedule of its span
    assert [x for _, x in scalars(tmp_path / "Ladder")["env/paid"]] == [1, 1.5, 2.5, 3]
    later, more = train_until(5)
    assert (later == 8).all() and ((more - luck)[1] > 2).all() and ((more - luck)[1] < 9).all()
    assert np.corrcoef(luck[1], more[1])[0, 1] > np.corrcoef(luck[0], more[1])[0, 1] + 0.3
