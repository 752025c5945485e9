"""Ties a process to its parent. All that is particular to Linux about a child's life is here."""

import ctypes
import os
import signal

_prctl = ctypes.CDLL(None).prctl  # looked up now, since a fork must not take the loader's lock
_SET_PDEATHSIG, _SET_NAME = 1, 15


def end_with(parent: int, number: signal.Signals = signal.SIGKILL) -> None:
    """Get this signal when the thread that started this process ends, however that happens."""
    _prctl(_SET_PDEATHSIG, int(number))
    if os.getppid() != parent:  # it already has
        os._exit(1)


def show_as(name: str) -> None:
    """In `ps` and `top`, which keep 15 letters."""
    _prctl(_SET_NAME, name.encode())
