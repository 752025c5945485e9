"""A table's rows are played on all cores. The controller is Python, so that takes processes."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from sf_brax.envs.libraries import quiet_mujoco
from sf_brax.hardware.limits import usable_cores
from sf_brax.processes.service import Service
from sf_brax.tools.bundle.stress.trials import Trial

Row = Callable[[Trial], dict[str, Any]]
_MOST_PROCESSES = 8  # a table has about twenty rows


class Player:
    """A player lives in a process of its own."""

    def warm_up(self) -> None:
        import onnxruntime  # noqa: F401

        import sf_brax.tools.bundle.stress.table  # noqa: F401

    def take(self, row: Row) -> None:
        self._row = row

    def play(self, trial: Trial) -> dict[str, Any]:
        with quiet_mujoco():
            return self._row(trial)


class Players:
    """The others import their libraries at once, while this process gets the table ready."""

    def __init__(self, others: int = 0) -> None:
        self._others = [Service(f"{__name__}:Player") for _ in range(others)]
        self._pool = ThreadPoolExecutor(max(others, 1))
        self._warming = [self._pool.submit(other.call, "warm_up") for other in self._others]

    def rows(self, row: Row, trials: Sequence[Trial]) -> list[dict[str, Any]]:
        numbers, played = itertools.count(), {}

        def work(play: Row) -> None:
            while (number := next(numbers)) < len(trials):
                played[number] = play(trials[number])

        def help_out(other: Service, warming: Any) -> None:
            warming.result()
            other.call("take", row)
            work(lambda trial: other.call("play", trial))

        helping = self._pool.map(help_out, self._others, self._warming)
        work(row)
        list(helping)
        return [played[number] for number in range(len(trials))]

    def close(self) -> None:
        for other in self._others:
            other.kill()
        self._pool.shutdown()


@contextlib.contextmanager
def on_all_cores(are_needed: bool = True) -> Iterator[Players]:
    others = min(usable_cores(), _MOST_PROCESSES) - 1 if are_needed else 0
    with contextlib.closing(Players(others)) as players:
        yield players
