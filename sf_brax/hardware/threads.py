"""The thread pool runs work that releases the GIL.

Its idle threads wait on a POSIX semaphore, so native code can wake them as well as Python can.
"""

import collections
import functools
import queue
import threading
import weakref
from collections.abc import Callable

from sf_brax.hardware.system import Semaphore

Work = Callable[[int, int], object]  # called with the thread's number and the task's


class _Mailbox:
    """The threads share this, and not the pool, which could otherwise never be collected."""

    def __init__(self, wake: Semaphore) -> None:
        self._wake = wake
        self.wait: Callable[[], object] = wake.wait
        self.work: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self.done: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def send(self, work: Callable[[], None] | None) -> None:
        """One thread takes the work. `None` ends that thread."""
        self.work.put(work)
        self._wake.post()

    def serve(self) -> None:
        while True:
            self.wait()
            if not (work := self.work.get()):
                return
            try:
                work()
            except BaseException as error:
                self.done.put(error)
            else:
                self.done.put(None)
            del work  # it refers to the pool


class Threads:
    """A pool runs one job at a time on `count` threads, of which the caller is number 0.

    If `steady`, each task goes to a fixed number, so that sums per thread are reproducible.
    Otherwise a thread that is done takes over the others' last tasks, which absorbs other
    processes' use of the same cores. Every thread calls `setup` first.

    Its owner may set `on_task_done`, to hear that long work is moving on.
    """

    def __init__(
        self, count: int = 1, steady: bool = True, setup: Callable[[], None] = lambda: None
    ) -> None:
        self.count, self.steady, self.wake = count, steady, Semaphore()
        self.on_task_done: Callable[[], None] = lambda: None
        self._mailbox = _Mailbox(self.wake)
        for _ in range(1, count):
            threading.Thread(target=self._mailbox.serve, daemon=True).start()
            weakref.finalize(self, self._mailbox.send, None).atexit = False
        self._on_every_thread(setup)

    @property
    def idle_loop(self) -> Callable[[], object]:
        """An idle thread is in this call, which returns for a post to `wake` that `run` made."""
        return self._mailbox.wait

    @idle_loop.setter
    def idle_loop(self, loop: Callable[[], object]) -> None:
        self._mailbox.wait = loop
        self._on_every_thread(lambda: None)  # so that each leaves the old one

    def _on_every_thread(self, action: Callable[[], object]) -> None:
        barrier = threading.Barrier(self.count)
        self.run(lambda thread, task: (barrier.wait(), action()), self.count)

    def run(self, job: Work, tasks: int) -> None:
        """Call `job` for every task in `range(tasks)`, and wait for all of them."""
        used = max(min(self.count, tasks), 1)
        shares = [collections.deque(range(thread, tasks, used)) for thread in range(used)]

        def work(thread: int) -> None:
            others = () if self.steady else shares
            for take in (shares[thread].popleft, *(share.pop for share in others)):
                while (task := _next(take)) is not None:
                    job(thread, task)
                    self.on_task_done()

        for thread in range(1, used):
            self._mailbox.send(functools.partial(work, thread))
        try:
            work(0)
        finally:
            errors = [self._mailbox.done.get() for _ in range(used - 1)]
        for error in filter(None, errors):
            raise error

    def task_done(self) -> None:
        """Work that does not go through `run` reports its progress here."""
        self.on_task_done()


def _next(take: Callable[[], int]) -> int | None:
    try:
        return take()
    except IndexError:
        return None


def spans(total: int, size: int) -> list[slice]:
    """Returns `range(total)` in pieces of `size`; the last may be shorter."""
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]
