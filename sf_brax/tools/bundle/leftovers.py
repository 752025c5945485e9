"""A command that is killed while it writes leaves no temporary files, or none for long.

A writer holds a shared lock on the folder, which the system drops when the process dies. Whoever
gets that lock exclusively knows that no temporary file in the folder belongs to a live writer.
"""

import contextlib
import fcntl
import os
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

_PATIENCE, _PAUSE = 10.0, 0.02  # seconds


@contextlib.contextmanager
def _locked(folder: Path, kind: int, patience: float) -> Iterator[bool]:
    """Yield whether the lock is held, which some network file systems never give."""
    with contextlib.ExitStack() as stack:
        has_lock, deadline = False, time.monotonic() + patience
        with contextlib.suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            while not has_lock:
                try:
                    fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
                    has_lock = True
                except BlockingIOError:
                    if time.monotonic() >= deadline:
                        break
                    time.sleep(_PAUSE)
        yield has_lock


def writing_in(folder: Path) -> contextlib.AbstractContextManager[bool]:
    """Nothing is swept from `folder` inside this context."""
    return _locked(folder, fcntl.LOCK_SH, _PATIENCE)


def sweep(folder: Path, pattern: str, clear: Callable[[Path], None]) -> None:
    """Clear each entry whose whole name matches, unless a writer is at work in `folder`."""
    with _locked(folder, fcntl.LOCK_EX, 0) as is_alone:
        for path in sorted(folder.iterdir()) if is_alone else ():
            if re.fullmatch(pattern, path.name):
                with contextlib.suppress(OSError):  # It may be another user's.
                    clear(path)


@contextlib.contextmanager
def cleaning_up(clean_up: Callable[[], None] = lambda: None) -> Iterator[None]:
    """SIGTERM and SIGHUP unwind the block, and end the process only after `clean_up`.

    A signal that is ignored, as under nohup, or that already has a handler is left as it is.
    """
    received: list[int] = []
    may_unwind = True

    def handle(number: int, frame: object) -> None:
        received.append(number)
        if may_unwind and len(received) == 1:
            raise SystemExit(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    wanted = (signal.SIGTERM, signal.SIGHUP) if is_main else ()
    taken = [number for number in wanted if signal.getsignal(number) == signal.SIG_DFL]
    try:
        try:
            for number in taken:
                signal.signal(number, handle)
            yield
        finally:
            may_unwind = False
    finally:
        try:
            clean_up()
        finally:
            for number in taken:
                signal.signal(number, signal.SIG_DFL)
        if received:  # A library may have turned the first exception into one of its own.
            raise SystemExit(128 + received[0])
