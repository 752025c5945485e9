"""A generation is a set of workers that start together and are replaced together."""

import contextlib
import logging
import queue
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sf_brax.supervisor.watchdog import Hang, StallWatch, Watchdog
from sf_brax.supervisor.worker_process import WorkerProcess
from sf_brax.workers.heartbeat import Board, Order
from sf_brax.workers.messages import Cause, Failure, Message
from sf_brax.workers.topology import ProcessSpec

_TICK_SECONDS = 0.1


class Generation:
    def __init__(self, processes: Sequence[ProcessSpec], interval: float) -> None:
        patience = max(interval - 0.5, 0.8 * interval)  # so that a hang is reported within it
        self.board = Board([name for process in processes for name in process.components])
        self.children: list[WorkerProcess] = []
        self._inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._watchdogs = {process: Watchdog(patience) for process in processes}
        self._stall = StallWatch(patience)
        self._checked = time.monotonic()

    def spawn(self, process: ProcessSpec, work: Callable[..., None], *args: Any) -> None:
        self.children.append(WorkerProcess(process, self.board, self._inbox.put, work, args))

    def _received(self, wait: float = 0) -> Iterator[Message]:
        with contextlib.suppress(queue.Empty):
            while True:
                message, wait = self._inbox.get(wait > 0, wait or None), 0
                if isinstance(message, logging.LogRecord):
                    logging.getLogger(message.name).handle(message)
                else:
                    yield message

    def poll(self, sharing: int = 1) -> Iterator[Message]:
        """Yield the messages of the next moment. A death or a hang comes last, as a `Failure`.

        `sharing` generations are polled in turn, so each waits for that part of a tick.
        """
        ended = [child for child in self.children if child.ended]
        yield from self._received(0 if ended else _TICK_SECONDS / sharing)
        if ended:
            yield Failure(Cause.CRASH, ended[0].exit_report())
        elif time.monotonic() - self._checked >= _TICK_SECONDS:
            yield from self._hangs()

    def _hangs(self) -> Iterator[Failure]:
        now = time.monotonic()
        elapsed, self._checked = now - self._checked, now
        everyone = {}
        for child in self.children:
            everyone.update(pulses := child.pulses())
            if hang := self._watchdogs[child.spec].check(elapsed, pulses, child.effort()):
                yield _hang_failure(hang, child)
        # A stopped process stalls the rest too, and then it alone is to blame.
        all_alive = all(watchdog.is_beating for watchdog in self._watchdogs.values())
        running = self.board.order is Order.RUN  # until then, they may wait for other policies
        if running and (hang := self._stall.check(elapsed, everyone)) and all_alive:
            yield _hang_failure(hang, self.children[0])

    def stop(self, grace: float) -> Iterator[Message]:
        """Order a stop, and yield the last messages until all have ended or `grace` is over."""
        self.board.give(Order.STOP)
        deadline = time.monotonic() + grace
        while time.monotonic() < deadline:
            ended = [child.ended for child in self.children]
            if all(ended[1:]):
                self.board.give(Order.EXIT)
            yield from self._received(0 if all(ended) else 0.01)
            if all(ended):
                return

    def kill(self) -> list[Message]:
        """End every process, the shared memory's owner last, and return the unread messages."""
        while self.children:
            self.children.pop().kill()
        self.board.close()
        return list(self._received())


def _hang_failure(hang: Hang, child: WorkerProcess) -> Failure:
    heading = f"No heartbeat for components: {', '.join(hang.components)} ({hang.reason})."
    return Failure(Cause.CRASH, f"{heading} The stack of process {child.pid}:\n{child.stack()}")
