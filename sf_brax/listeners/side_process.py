"""An object in a process of its own, where a slow or failing library cannot touch the run."""

import contextlib
import ctypes
import multiprocessing
import os
import pkgutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from sf_brax.supervisor.signals import STOP_SIGNALS

_PR_SET_PDEATHSIG = 1
_HURRIED_SECONDS = 1.2


class SideFailure(Exception):
    """The method raised, or its process ended."""


class SideProcess:
    """`call` blocks, and so belongs in a thread. Another thread's `kill` ends it.

    The process starts with the first call, and again with the first after its death. It dies with
    the calling thread, and sees no stop signal and no terminal input.
    """

    def __init__(self, factory: str, niceness: int = 0) -> None:
        self._arguments = [factory, str(niceness), str(os.getpid())]
        self._process: subprocess.Popen[bytes] | None = None
        self._lock, self.killed = threading.Lock(), False

    def _start(self) -> "subprocess.Popen[bytes]":
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # this thread's mask is inherited
        self._connection, theirs = multiprocessing.Pipe()
        settings = {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
        with theirs:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *self._arguments, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | settings,
            )

    def call(self, method: str, *args: Any) -> Any:
        with self._lock:
            if self.killed:
                raise SideFailure("it was stopped")
            if not self._process or self._process.poll() is not None:
                try:
                    self._process = self._start()
                except OSError as error:
                    raise SideFailure(f"its process cannot start: {error.strerror}") from None
        try:
            self._connection.send((method, args))
            problem, result = self._connection.recv()
        except (EOFError, OSError):
            raise SideFailure(f"its process ended with status {self._process.wait()}") from None
        if problem:
            raise SideFailure(problem)
        return result

    def kill(self) -> None:
        with self._lock:
            self.killed = True
        if self._process:
            self._process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(0.2)


def ends_within(thread: threading.Thread, seconds: float, hurried: Callable[[], bool]) -> bool:
    """Once `hurried()`, only a moment more is given."""
    deadline = time.monotonic() + seconds
    while thread.is_alive() and (now := time.monotonic()) < deadline:
        if hurried():
            deadline = min(deadline, now + _HURRIED_SECONDS)
        thread.join(0.05)
    return not thread.is_alive()


def _serve(factory: str, niceness: str, parent: str, descriptor: str) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != int(parent):
        return
    os.nice(int(niceness))
    os.set_inheritable(int(descriptor), False)
    connection, served = Connection(int(descriptor)), None
    while True:
        method, args = connection.recv()
        try:
            served = served or pkgutil.resolve_name(factory)()
            connection.send((None, getattr(served, method)(*args)))
        except Exception as error:
            connection.send((f"{type(error).__name__}: {error}".rstrip("."), None))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
