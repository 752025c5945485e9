"""On the board, components show that they are alive, and the supervisor gives orders.

It is plain shared words with one writer each. There is no lock for a killed process to hold.
"""

import contextlib
import time
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from sf_brax.processes.shared_file import SharedFile


class Phase(IntEnum):
    STARTING = 0
    COMPILING = 1
    WAITING = 2
    WORKING = 3


class Order(IntEnum):
    WAIT = 0
    RUN = 1
    STOP = 2
    EXIT = 3  # every process that borrows GPU memory has ended, so its owner may too


class Pulse(NamedTuple):
    beats: int
    phase: Phase
    entered: int  # when the phase began, in nanoseconds
    jobs: int


class Board:
    def __init__(self, components: Sequence[str], file: SharedFile | None = None) -> None:
        self.components = list(components)
        self._file = file or SharedFile()
        self._file.reserve(8 * (1 + len(Pulse._fields) * len(components)))
        self._words = memoryview(self._file.map()).cast("q")

    def __reduce__(self) -> tuple[Any, ...]:
        return Board, (self.components, self._file)

    def _row(self, component: str) -> memoryview:
        start = 1 + len(Pulse._fields) * self.components.index(component)
        return self._words[start : start + len(Pulse._fields)]

    def heartbeat(self, component: str) -> "Heartbeat":
        return Heartbeat(self._row(component))

    def pulse(self, component: str) -> Pulse:
        beats, phase, entered, jobs = self._row(component)
        return Pulse(beats, Phase(phase), entered, jobs)

    @property
    def order(self) -> Order:
        return Order(self._words[0])

    def give(self, order: Order) -> None:
        self._words[0] = order

    def close(self) -> None:
        self._file.close()


class Heartbeat:
    """A heartbeat is one component's row. Only its own work may beat, never a thread beside it."""

    def __init__(self, row: memoryview) -> None:
        self._row = row

    def beat(self) -> None:
        self._row[0] += 1

    def enter(self, phase: Phase) -> None:
        self._row[1], self._row[2] = phase, time.monotonic_ns()
        self.beat()

    @contextlib.contextmanager
    def during(self, phase: Phase) -> Iterator[None]:
        """Be in a phase meanwhile. After an exception it stays, which shows whose that was."""
        self.enter(phase)
        yield
        self._row[3] += 1
        self.enter(Phase.WAITING)


def busiest(pulses: dict[str, Pulse]) -> list[str]:
    """Name the one of a process's components that is in the middle of something, or else all."""
    busy = {name: p.entered for name, p in pulses.items() if p.phase != Phase.WAITING and p.entered}
    return [max(busy, key=busy.__getitem__)] if busy else list(pulses)
