"""Faults planted in real worker processes, and signals sent to them."""

import json
import os
import re
import signal
import time

import pytest

from benchmarks.harness import last_scalar, scalars
from sf_brax.runs.checkpoint_bytes import is_finite
from sf_brax.supervisor.generation import Generation
from sf_brax.supervisor.watchdog import LONG_PHASE_DEADLINE, Watchdog
from sf_brax.workers.heartbeat import Phase, Pulse
from sf_brax.workers.topology import ProcessSpec
from tests.conftest import PLAIN

FOREVER = 10**12


@pytest.fixture
def faulty(command, tmp_path):
    def start(place, action, call=5, once=True, **flags):
        fault = {"place": place, "action": action, "call": call}
        fault["marker"] = str(tmp_path / "struck") if once else None
        flags = {**PLAIN, "train_dir": tmp_path, "train_for_env_steps": 10_000, **flags}
        return command("tests.faults.faulty", flags, {"FAULT": json.dumps(fault)})

    return start


def assert_nothing_is_left(run):
    deadline = time.monotonic() + 5
    while run.family() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not run.family()


@pytest.mark.parametrize(
    ("place", "action", "report"),
    [
        ("inference", "raise", r"InferenceWorker_p0-w0 failed:\nTraceback.*planted fault"),
        ("batcher", "run out of memory", "Batcher_0 ran out of memory"),
        ("env", "segfault", r"RolloutWorker_w0 .* killed by SIGSEGV.*in roll"),
        ("learner", "exit", "LearnerWorker_p0 .* exited unexpectedly"),
    ],
)
def test_a_worker_that_dies_is_named_and_replaced(faulty, latest, place, action, report):
    run = faulty(place, action).succeed()
    assert re.search(report, run.log, re.DOTALL)
    assert run.log.count("Restarting the workers") == 1
    assert latest()["env_steps"] > 10_000
    assert_nothing_is_left(run)


@pytest.mark.parametrize(
    ("place", "action", "flags", "blamed", "frame"),
    [
        ("env", "spin", {}, "RolloutWorker_w0", "spin_here"),
        ("learner", "sleep", {}, "LearnerWorker_p0", "on_batch_ready"),
        ("inference", "sleep", {"serial_mode": True}, "InferenceWorker_p0-w0", "in act"),
    ],
)
def test_only_the_component_that_hangs_is_blamed(faulty, place, action, flags, blamed, frame):
    run = faulty(place, action, heartbeat_reporting_interval=3, **flags).succeed()
    assert re.findall(r"No heartbeat for components: (.*?) \(", run.log) == [blamed]
    assert frame in run.log
    assert_nothing_is_left(run)


def test_a_lost_signal_is_noticed(faulty):
    assert (
        "all waiting for each other"
        in faulty("signal", "drop", heartbeat_reporting_interval=2).succeed().log
    )


def test_a_stopped_worker_is_replaced_and_summaries_never_run_backwards(train, tmp_path):
    flags = {"heartbeat_reporting_interval": 2, "experiment_summaries_interval": 0.05}
    run = train(train_for_env_steps=FOREVER, **flags)
    run.wait_for("Saving ")
    time.sleep(1)
    os.kill(run.pid_of("LearnerWorker_p0"), signal.SIGSTOP)
    assert "RolloutWorker" not in run.wait_for(r"No heartbeat for components: (.*)")
    run.wait_for(r"self.env_steps=\d+")
    run.wait_for("Fps is", run.log.count("Fps is") + 1)
    run.process.terminate()
    run.wait()
    assert "in run_process" in run.log
    for tag, points in scalars(tmp_path / "walker2d").items():
        steps = [step for step, _ in points]
        assert steps == sorted(set(steps)), tag


@pytest.mark.parametrize(
    ("place", "action"), [("start", "compile slowly"), ("learner", "update slowly")]
)
def test_slow_work_raises_no_alarm(faulty, tmp_path, place, action):
    assert (
        "heartbeat for"
        not in faulty(place, action, 1, heartbeat_reporting_interval=2).succeed().log
    )
    assert (tmp_path / "struck").exists()


def test_suspending_the_whole_job_raises_no_alarm(train):
    run = train(train_for_env_steps=FOREVER, heartbeat_reporting_interval=2, save_every_sec=0.5)
    run.wait_for("Saving ")
    os.killpg(run.process.pid, signal.SIGSTOP)
    time.sleep(5)
    os.killpg(run.process.pid, signal.SIGCONT)
    run.wait_for("Saving ", run.log.count("Saving ") + 3)
    assert "heartbeat for" not in run.log


def test_a_compile_that_never_ends_is_a_hang():
    watchdog, pulses = Watchdog(30), {"A": Pulse(1, Phase.COMPILING, 1, 0)}
    ticks = next(n for n in range(10**5) if watchdog.check(0.5, pulses, effort=n))
    assert ticks / 2 == LONG_PHASE_DEADLINE


def test_restarts_are_bounded_and_the_first_cause_is_given(faulty):
    run = faulty("env", "raise", once=False, max_restarts=1)
    assert run.wait() == 1
    assert run.log.count("Restarting the workers") == 1
    assert re.search(r"First cause: RolloutWorker_w0 failed:.*planted fault", run.log, re.DOTALL)
    assert_nothing_is_left(run)


def test_progress_renews_the_restarts(train):
    run = train(train_for_env_steps=FOREVER, max_restarts=1, save_every_sec=0.2)
    for generation in (1, 2, 3):
        run.wait_for("Heartbeat connected on RolloutWorker_w0", generation)
        run.wait_for("Saving ", run.log.count("Saving ") + 2)
        os.kill(run.pid_of("RolloutWorker_w0"), signal.SIGKILL)
    run.wait_for(r"restart 1 of 1", 3)


@pytest.mark.parametrize(
    ("number", "send"),
    [
        (signal.SIGTERM, os.killpg),
        (signal.SIGINT, os.killpg),
        (signal.SIGUSR1, os.kill),
        (signal.SIGUSR2, os.killpg),
    ],
)
def test_a_signal_saves_everything_and_exits(train, latest, number, send):
    run = train(train_for_env_steps=FOREVER, save_every_sec=1000, save_best_every_sec=0.5)
    first = int(run.wait_for(r"Saving .*_(\d+)\.pth"))
    time.sleep(0.3)
    send(run.process.pid, number)
    assert run.wait() == 128 + number
    assert first < latest()["env_steps"] == int(run.wait_for(r"Collected \{0: (\d+)"))
    assert "Traceback" not in run.log
    assert run.log.count("stopped!") == 4
    assert_nothing_is_left(run)


def test_a_signal_saves_even_if_the_learner_hangs(faulty, latest, tmp_path):
    flags = {"train_for_env_steps": FOREVER, "save_every_sec": 1000, "save_best_every_sec": 0.01}
    run = faulty("learner", "sleep", 100, **flags)
    first = int(run.wait_for(r"Saving .*_(\d+)\.pth"))
    while not (tmp_path / "struck").exists():
        time.sleep(0.05)
    run.process.terminate()
    assert run.wait(20) == 128 + signal.SIGTERM
    assert latest()["env_steps"] > first


def test_a_second_ctrl_c_does_not_wait(faulty):
    run = faulty("learner", "sleep")
    run.wait_for("Fps is")
    run.process.send_signal(signal.SIGINT)
    run.wait_for("saving and stopping")
    run.process.send_signal(signal.SIGINT)
    assert run.wait() == 130
    assert "Collected" not in run.log
    assert_nothing_is_left(run)


def test_killing_the_top_process_leaves_nothing_and_blocks_nothing(train):
    run = train(train_for_env_steps=FOREVER, save_every_sec=0.05)
    run.wait_for("Saving ", 3)
    second = train(restart_behavior="overwrite")
    assert second.wait() == 2
    assert f"is being trained by process {run.process.pid}" in second.log
    assert not [
        m.path
        for p in run.family()
        for m in p.memory_maps()
        if os.path.exists(m.path) and "/dev/shm" in m.path
    ]
    os.kill(run.pid_of("RolloutWorker_w0"), signal.SIGSTOP)
    run.process.kill()
    assert_nothing_is_left(run)
    assert (
        "Loaded experiment state"
        in train(train_for_seconds=0.1, train_for_env_steps=FOREVER).succeed().log
    )


@pytest.mark.parametrize(
    ("place", "action", "tag"),
    [
        ("env", "nan in one agent", "diverged_agents"),
        ("optimiser", "nan gradient", "non_finite_gradients"),
    ],
)
def test_one_nan_is_counted_and_contained(faulty, latest, tmp_path, place, action, tag):
    assert ": 1 so far" in faulty(place, action).succeed().log
    assert last_scalar(tmp_path / "walker2d", f"train/{tag}") == 1
    assert is_finite(latest())


@pytest.mark.parametrize(
    ("place", "action", "cause"),
    [
        ("env", "nan in all agents", "The physics blew up"),
        ("optimiser", "nan gradient", "Every gradient"),
        ("learner", "nan weights", "has turned NaN"),
    ],
)
def test_lasting_nans_stop_the_run_with_the_cause(faulty, latest, place, action, cause):
    run = faulty(place, action, 60, once=False, train_for_env_steps=FOREVER, save_every_sec=0.001)
    assert run.wait() == 1
    assert cause in run.log
    assert "Restarting" not in run.log
    assert is_finite(latest())


def test_a_worker_that_the_kernel_kills_for_memory_is_reported_as_that(monkeypatch):
    counts = iter([7, 8])  # the kernel's count of such kills, before and after
    monkeypatch.setattr(
        "sf_brax.supervisor.worker_process.out_of_memory_kills", lambda: next(counts)
    )
    process = ProcessSpec("worker", ("Batcher_0",))
    generation = Generation([process], 30)
    try:
        generation.spawn(process, print)
        os.kill(generation.children[0].pid, signal.SIGKILL)
        failure = next(message for _ in range(100) for message in generation.poll())
    finally:
        generation.kill()
    assert re.match(r"Batcher_0 .* killed by SIGKILL. Memory ran out", failure.text)
