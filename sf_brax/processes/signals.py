"""This module turns the signals that ask a job to end into a request to save and stop."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from multiprocessing import resource_tracker
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP)


class StopRequest:
    def __init__(self) -> None:
        self.signal: signal.Signals | None = None
        self.had_enough = False
        self._interrupted = False

    def finish_early(self) -> None:
        """End as if the last frame had been reached: in no hurry, and with success."""
        self.had_enough = True

    def is_requested(self) -> bool:
        return self.signal is not None

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT:
            if self._interrupted:
                os._exit(128 + number)  # the workers die with this process, and saves are atomic
            self._interrupted = True
        self.signal = self.signal or signal.Signals(number)

    @contextlib.contextmanager
    def listening(self) -> Iterator["StopRequest"]:
        wanted = list(STOP_SIGNALS) if threading.current_thread() is threading.main_thread() else []
        if wanted and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # under nohup
            wanted.remove(signal.SIGHUP)
        previous = {number: signal.signal(number, self._handle) for number in wanted}
        try:
            yield self
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)


@contextlib.contextmanager
def deaf_children() -> Iterator[None]:
    """Processes and threads started inside never see the stop signals, even the group's."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        resource_tracker.ensure_running()  # starting it unblocks two of them
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)
