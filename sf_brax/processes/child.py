"""A function in a process of its own, with a pipe to it. Workers and services are such children.

A child sees no stop signal, and dies with this process. Nothing that it does can block its parent.
"""

import atexit
import contextlib
import faulthandler
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from types import ModuleType
from typing import Any

import psutil

from sf_brax.hardware.limits import allow_open_files
from sf_brax.hardware.system import end_with
from sf_brax.processes.shared_file import SharedFile
from sf_brax.processes.signals import deaf_children

_DUMP_STACK = signal.SIGURG  # harmless to a process that has no handler yet
_starting = threading.Lock()  # a start reads `__main__`, and may replace it


@contextlib.contextmanager
def as_main(module: ModuleType) -> Iterator[None]:
    """A child first runs its parent's main script again. With an empty module, it runs none."""
    previous, sys.modules["__main__"] = sys.modules["__main__"], module
    try:
        yield
    finally:
        sys.modules["__main__"] = previous


def _main(parent: int, stacks: SharedFile, work: Callable[..., None], *args: Any) -> None:
    end_with(parent)
    faulthandler.enable(stacks.descriptor, all_threads=False)
    faulthandler.register(_DUMP_STACK, stacks.descriptor)
    work(*args)


class Child:
    def __init__(
        self,
        work: Callable[..., None],
        args: tuple[Any, ...],
        receive: Callable[[Any], None],
        reruns_main: bool = False,
    ) -> None:
        """Call `work(connection, *args)`. What that sends goes to `receive`, in another thread.

        `args` must be small, since they wait in a pipe until the child reads them.
        """
        allow_open_files()
        context = multiprocessing.get_context("spawn")
        self._stacks, self._lock = SharedFile(), threading.RLock()
        self._connection, theirs = context.Pipe()
        self._process = context.Process(
            target=_main, args=(os.getpid(), self._stacks, work, theirs, *args)
        )
        self._exit_code: int | None = None
        self._killed = False
        started: Future[None] = Future()
        self._keeper = threading.Thread(
            target=self._keep, args=(started, receive, reruns_main), daemon=True
        )
        self._keeper.start()
        with theirs:
            started.result()
        self._status = psutil.Process(self._process.pid)
        self._writer = ThreadPoolExecutor(1)  # a child that is stopped would block a sender
        atexit.register(self.kill)  # or multiprocessing would wait for it

    def _keep(self, started: Future[None], receive: Callable[[Any], None], reruns: bool) -> None:
        """A child dies with the thread that started it, so this one lasts as long as its pipe."""
        try:
            hiding = contextlib.nullcontext() if reruns else as_main(ModuleType("__main__"))
            with _starting, deaf_children(), hiding:
                self._process.start()
        except BaseException as error:
            started.set_exception(error)
            return
        started.set_result(None)
        with contextlib.suppress(EOFError, OSError):
            while True:
                receive(self._connection.recv())

    def send(self, message: object) -> None:
        """Send a message. One to a process that has died is dropped."""
        with self._lock:
            if not self._killed:
                self._writer.submit(self._connection.send, message)

    @property
    def pid(self) -> int:
        return self._status.pid

    @property
    def exit_code(self) -> int | None:
        """The exit code is negative for a signal."""
        with self._lock:
            return self._exit_code if self._killed else self._process.exitcode

    @property
    def ended(self) -> bool:
        """Return whether the process is gone, and all that it sent has been received."""
        if self.exit_code is None and not self._killed:
            return False
        self._keeper.join(0.5)
        return True

    def effort(self) -> float:
        """Return a number that grows while the process computes, or waits for a disk."""
        try:
            if self._status.status() == psutil.STATUS_DISK_SLEEP:
                return time.monotonic()
            return sum(self._status.cpu_times()[:2])
        except psutil.Error:
            return 0.0

    def megabytes(self) -> float:
        try:
            return self._status.memory_info().rss / 1e6
        except psutil.Error:
            return 0.0

    def dumped(self) -> str:
        """Return the stacks that it has written, as it does when it crashes."""
        return self._stacks.read().decode(errors="replace").strip()

    def stack(self) -> str:
        """Return the Python stack of a process that hangs or is stopped."""
        with contextlib.suppress(psutil.Error):
            self._status.send_signal(_DUMP_STACK)
            self._status.send_signal(signal.SIGCONT)
        deadline, seen = time.monotonic() + 1, ""
        while time.monotonic() < deadline and not (seen and seen == self.dumped()):
            seen = self.dumped()
            time.sleep(0.05)
        return seen or "(It gave no Python stack.)"

    def kill(self, seconds: float = 2.0) -> None:
        """Kill the child, and wait that long at most: one stuck in the kernel cannot end."""
        with self._lock:
            if self._killed:
                return
            atexit.unregister(self.kill)
            self._process.kill()
            self._process.join(seconds)
            self._exit_code, self._killed = self._process.exitcode, True
        self._keeper.join(seconds / 2)
        self._writer.shutdown(wait=self._exit_code is not None, cancel_futures=True)
        if self._exit_code is not None:
            self._process.close()
        self._connection.close()
        self._stacks.close()
