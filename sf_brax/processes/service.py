"""An object in a child process, where a slow or failing library cannot touch the run.

A thread could not be abandoned: clients wait without a time limit, partly in native code.
"""

import contextlib
import math
import os
import pkgutil
import queue
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from sf_brax.errors import Abandoned, Failed, UsageError
from sf_brax.hardware.system import show_as
from sf_brax.processes.child import Child

_POLL_SECONDS = 0.05
_HURRIED_SECONDS = 1.2


def never() -> bool:
    return False


def _plainly(error: Exception) -> Failed:
    text = str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
    return Failed(f"{text.rstrip('.')}.")


def _serve(connection: Connection, target: str, niceness: int) -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):  # libraries ask and print, and might quote a token
        os.dup2(nowhere, stream)
    os.set_inheritable(connection.fileno(), False)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    os.nice(niceness)
    show_as(target.replace(":", ".").rpartition(".")[2])
    served = None
    while True:
        method, args = connection.recv()
        try:
            if served is None:
                found = pkgutil.resolve_name(target)
                served = found() if isinstance(found, type) else found
            connection.send(getattr(served, method)(*args))
        except Exception as error:
            connection.send(getattr(served, "explain", _plainly)(error))


class Service:
    """`target` names a module, or a class as `module:Class`, whose functions are then called.

    If that has one called `explain`, it turns the others' errors into a `Failed`. The process
    starts with the first call, and again with the first after its death.
    """

    def __init__(self, target: str, niceness: int = 0) -> None:
        self._arguments = target, niceness
        self._running: tuple[Child, queue.SimpleQueue[Any]] | None = None
        self._lock, self.killed = threading.Lock(), False

    def _started(self) -> tuple[Child, queue.SimpleQueue[Any]]:
        with self._lock:
            if self.killed:
                raise Abandoned("It was stopped.")
            if not self._running or self._running[0].ended:
                self.close()
                answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
                try:
                    self._running = Child(_serve, self._arguments, answers.put), answers
                except (OSError, RuntimeError) as error:
                    raise Failed(f"Its process cannot start: {error}.", passing=True) from None
            return self._running

    def call(
        self,
        method: str,
        *args: Any,
        seconds: float = math.inf,
        give_up: Callable[[], bool] = never,
    ) -> Any:
        """Block until there is an answer, or raise `Failed`."""
        (child, answers), deadline = self._started(), time.monotonic() + seconds
        child.send((method, args))
        while True:
            ended = child.ended
            with contextlib.suppress(queue.Empty):
                answer = answers.get(not ended, _POLL_SECONDS)
                break
            if ended:
                raise Failed(f"Its process ended with status {child.exit_code}.", passing=True)
            if (stopping := give_up()) or time.monotonic() > deadline:
                self.close()
                cause = "The run is stopping." if stopping else f"No answer in {seconds:.0f} s."
                raise Abandoned(cause, passing=True)
        if isinstance(answer, Failed):
            raise answer
        return answer

    def close(self) -> None:
        """End the process. A later call starts another."""
        running, self._running = self._running, None
        if running:
            running[0].kill(seconds=0.4)

    def kill(self) -> None:
        """End the service for good, from any thread. A call that is under way fails."""
        with self._lock:
            self.killed = True
            self.close()


def ends_within(thread: threading.Thread, seconds: float, hurried: Callable[[], bool]) -> bool:
    """Wait for the thread to end. Once `hurried()`, only a moment more is given."""
    deadline = time.monotonic() + seconds
    while thread.is_alive() and (now := time.monotonic()) < deadline:
        if hurried():
            deadline = min(deadline, now + _HURRIED_SECONDS)
        thread.join(0.05)
    return not thread.is_alive()
