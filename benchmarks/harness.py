"""Runs the trainer as a user does, in its own processes, and reads its log."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from sf_brax.hardware.limits import usable_cores
from sf_brax.kernel.target import host_cpu

FRAMES = r"Total num frames: (\d+)"
REWARD = r"Avg episode reward: \[\(0, '(.*?)'\)\]"
COLLECTED = r"Collected \{0: (\d+)\}, FPS: (\S+)"


def hardware() -> str:
    about = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", about.read_text()) if about.exists() else []
    cpu = names[0] if names else host_cpu().cpu
    return f"{usable_cores()} cores of {cpu} ({host_cpu().describe()})"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def table(header: list[str], rows: list[list[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def print_row(cells: Sequence[Any]) -> None:
    """A further row of a table, with numbers rounded to whole ones."""
    texts = [cell if isinstance(cell, str) else f"{cell:,.0f}" for cell in cells]
    print("| " + " | ".join(texts) + " |", flush=True)


def as_flags(values: Mapping[str, Any]) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items()]


class Command:
    """A running `python -m MODULE`, in its own process group, whose output is collected."""

    def __init__(
        self,
        module: str,
        flags: Mapping[str, Any],
        environment: Mapping[str, str] | None = None,
        wrapper: Sequence[str] = (),
    ) -> None:
        self.started = time.monotonic()
        self.lines: list[tuple[float, str]] = []  # seconds since the start, and the line
        self.process = subprocess.Popen(
            [*wrapper, sys.executable, "-m", *module.split(), *as_flags(flags)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env={**os.environ, "HF_REPO": "", **(environment or {})},
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        with self.process.stdout as output:
            for line in output:
                self.lines.append((time.monotonic() - self.started, line))

    @property
    def log(self) -> str:
        return "".join(line for _, line in self.lines)

    def wait_for(self, pattern: str, count: int = 1, timeout: float = 300) -> Any:
        """The `count`-th match of `pattern` in the log, as `re.findall` gives it."""
        deadline = time.monotonic() + timeout
        while True:
            over = not self._reader.is_alive() or time.monotonic() > deadline
            if len(found := re.findall(pattern, self.log)) >= count:
                return found[count - 1]
            if over:
                raise TimeoutError(f"No match number {count} of {pattern!r} in:\n{self.log}")
            time.sleep(0.02)

    def seconds_until(self, pattern: str) -> float:
        return next(seconds for seconds, line in self.lines if re.search(pattern, line))

    def wait(self, timeout: float | None = None) -> int:
        try:
            code = self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"Still running after {timeout} s:\n{self.log}") from None
        self._reader.join(10)
        return code

    def succeed(self, timeout: float | None = None) -> "Command":
        if code := self.wait(timeout):
            raise RuntimeError(f"Exit code {code}:\n{self.log}")
        return self

    def family(self) -> list[psutil.Process]:
        """The living processes of this command, orphans included."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, ProcessLookupError):
                ours = os.getsid(process.pid) == self.process.pid
                if ours and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def peak_bytes(self, every: float = 1.0) -> int:
        """Waits for the end. Memory that its processes share counts once for each."""
        peak = 0
        while self.process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(process.memory_info().rss for process in self.family()))
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(every)
        return peak

    def pid_of(self, component: str) -> int:
        """The process that hosts a component in the newest generation."""
        return int(re.findall(rf"\[(\d+)\] {component} (?:learns|steps)", self.log)[-1])

    def curve(self) -> list[tuple[float, int, float]]:
        """Seconds since the start, frames, and the mean return, at each report."""
        points, frames = [], 0
        for seconds, line in self.lines:
            if match := re.search(FRAMES, line):
                frames = int(match[1])
            elif match := re.search(REWARD, line):
                points.append((seconds, frames, float(match[1])))
        return points

    @property
    def fps(self) -> float:
        return float(re.findall(COLLECTED, self.log)[-1][1])

    def kill(self) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.wait()


def train(environment: Mapping[str, str] | None = None, **flags: Any) -> Command:
    return Command("sf_brax.train", flags, environment)


def last_scalar(run: Path, tag: str) -> float:
    return scalars(run)[tag][-1][1]


def scalars(run: Path, policy: int = 0) -> dict[str, list[tuple[int, float]]]:
    """Each tag's steps and values, as TensorBoard's own reader sees them."""
    series = timed_scalars(run, policy)
    return {tag: [point[1:] for point in points] for tag, points in series.items()}


def timed_scalars(run: Path, policy: int = 0) -> dict[str, list[tuple[float, int, float]]]:
    """With each point's wall time first."""
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    series: dict[str, list[tuple[float, int, float]]] = {}
    for path in sorted((run / ".summary" / str(policy)).iterdir()):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                series.setdefault(value.tag, []).append(
                    (event.wall_time, event.step, value.simple_value)
                )
    return series
