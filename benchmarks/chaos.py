"""Kills, stops and terminates one training run at seeded random instants, and checks each recovery.

After a fault in a worker the run must go on by itself. After one in the top process or the whole
group, nothing may be left, and the same command must resume it. Any breach ends this with an error.
"""

import argparse
import contextlib
import os
import random
import re
import signal
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.harness import Command, hardware, scalars, table, train
from sf_brax.runs import checkpoint_files

HANG_SECONDS = 3
FLAGS = {"env": "walker2d", "pipeline": "positional", "device": "cpu", "seed": 0, "env_agents": 256}
FLAGS |= {"train_for_env_steps": 10**12, "heartbeat_reporting_interval": HANG_SECONDS}
FLAGS |= {"max_restarts": 10, "save_every_sec": 1, "flush_summaries_interval": 1}
FAULTS = [
    *[("worker", signal.SIGKILL)] * 4,
    *[("worker", signal.SIGSTOP)] * 2,
    ("top process", signal.SIGKILL),
    ("top process", signal.SIGTERM),
    ("group", signal.SIGKILL),
    ("group", signal.SIGTERM),
]
SAVED, READY = r"Saving \S+_(\d+)\.pth", "Heartbeat connected on RolloutWorker_w0"


class Chaos:
    def __init__(self, folder: Path, seed: int) -> None:
        self.folder, self.random = folder, random.Random(seed)
        self.shared_before = set(os.listdir("/dev/shm"))
        self.frames = 0  # the most that has been seen on disk
        self.seconds: dict[tuple[str, str], list[float]] = defaultdict(list)
        self.run: Command = train(train_dir=folder, **FLAGS)
        self.run.wait_for(SAVED)

    @property
    def faults(self) -> int:
        return sum(len(s) for (_, event), s in self.seconds.items() if event != "running again")

    def check_disk(self) -> None:
        found = checkpoint_files.newest(self.folder / "walker2d")
        if found.passed_over or found.contents.env_steps < self.frames:
            raise RuntimeError(f"A checkpoint was damaged or lost:\n{self.run.log}")
        self.frames = found.contents.env_steps

    def next_match(self, pattern: str) -> "Wait":
        return Wait(self.run, pattern)

    def strike_worker(self, number: signal.Signals) -> None:
        workers = [p for p in self.run.family() if "--multiprocessing-fork" in p.cmdline()]
        workers = [p for p in workers if p.name() != "Plotter"]
        if not workers:  # between two generations
            return
        noticed = self.next_match("was killed by|No heartbeat for")
        restarted = self.next_match("Restarting the workers")
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.random.choice(workers).pid, number)
        self.seconds[f"{number.name} to a worker", "noticed"].append(noticed.seconds())
        restarted.seconds()
        if self.random.random() < 0.7:  # otherwise the next fault may strike during start-up
            self.next_match(READY).seconds()
            self.seconds[f"{number.name} to a worker", "running again"].append(noticed.elapsed())

    def strike_job(self, target: str, number: signal.Signals) -> None:
        run, started = self.run, time.monotonic()
        (os.killpg if target == "group" else os.kill)(run.process.pid, number)
        code = run.wait(20)
        if code not in (128 + number, -number):  # the second, before Python has its handlers
            raise RuntimeError(f"Exit code {code} after {number.name}:\n{run.log}")
        while run.family():
            if time.monotonic() - started > 5:
                raise RuntimeError(f"Left behind: {run.family()}")
            time.sleep(0.02)
        self.seconds[f"{number.name} to the {target}", "all gone"].append(
            time.monotonic() - started
        )
        self.check_disk()
        self.run = train(train_dir=self.folder, **FLAGS)
        resumed = self.run.wait_for(r"Loading state from checkpoint \S+_(\d+)")
        if int(resumed) != self.frames:
            raise RuntimeError(f"Resumed from {resumed}, not from {self.frames}")
        if self.random.random() < 0.7:
            self.run.wait_for(READY)

    def strike(self) -> None:
        time.sleep(self.random.uniform(0.3, 2.5))
        target, number = self.random.choice(FAULTS)
        self.strike_worker(number) if target == "worker" else self.strike_job(target, number)

    def finish(self) -> None:
        self.next_match(SAVED).seconds()
        self.run.process.terminate()
        self.run.wait(20)
        self.check_disk()
        run = self.folder / "walker2d"
        steps = [step for step, _ in scalars(run)["train/lr"]]
        left = [*run.rglob("*.partial"), *set(os.listdir("/dev/shm")) - self.shared_before]
        if left or steps != sorted(set(steps)):
            raise RuntimeError(f"Files left: {left}. Steps of the summaries: {steps}")


class Wait:
    """For the first match of a pattern that the log does not have yet."""

    def __init__(self, run: Command, pattern: str) -> None:
        self._run, self._pattern, self._started = run, pattern, time.monotonic()
        self._count = len(re.findall(pattern, run.log))

    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def seconds(self) -> float:
        self._run.wait_for(self._pattern, self._count + 1, timeout=60)
        return self.elapsed()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        chaos = Chaos(Path(folder), args.seed)
        try:
            while chaos.faults < args.faults:
                chaos.strike()
                print(f"{chaos.faults} faults", end="\r", file=sys.stderr, flush=True)
            chaos.finish()
        finally:
            chaos.run.kill()
    rows = [
        [*name, len(seconds), f"{statistics.median(seconds):.2f}", f"{max(seconds):.2f}"]
        for name, seconds in sorted(chaos.seconds.items())
    ]
    print(hardware(), table(["Fault", "Until", "Count", "Median, s", "Worst, s"], rows), sep="\n")
    print(f"The run survived {args.faults} faults, and reached {chaos.frames:,} frames.")


if __name__ == "__main__":
    main()
