"""A pool of threads for native code that releases the GIL. Idle threads sleep; none spins."""

import collections
import queue
import threading
from collections.abc import Callable

Work = Callable[[int, int], object]  # called with the thread's number and the task's


class Threads:
    """`steady` gives each task to a fixed thread, so that sums per thread are reproducible.

    Otherwise a thread that is done takes over the others' last tasks, which absorbs other
    processes' use of the same cores. The calling thread is thread 0. All call `setup` first.

    Whoever owns them may set `on_task_done`, to hear that long work is moving on.
    """

    def __init__(
        self, count: int = 1, steady: bool = True, setup: Callable[[], None] = lambda: None
    ) -> None:
        self.count, self.steady = count, True
        self.on_task_done: Callable[[], None] = lambda: None
        self._inboxes: list[queue.SimpleQueue[Callable[[int], None] | None]] = []
        self._done: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
        for number in range(1, count):
            self._inboxes.append(queue.SimpleQueue())
            args = (number, self._inboxes[-1], self._done)
            threading.Thread(target=_serve, args=args, daemon=True).start()
        self.run(lambda thread, task: setup(), count)
        self.steady = steady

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

        for inbox in self._inboxes[: used - 1]:
            inbox.put(work)
        try:
            work(0)
        finally:
            errors = [self._done.get() for _ in range(used - 1)]
        for error in filter(None, errors):
            raise error

    def __del__(self) -> None:
        for inbox in self._inboxes:
            inbox.put(None)


def _next(take: Callable[[], int]) -> int | None:
    try:
        return take()
    except IndexError:
        return None


def _serve(
    number: int,
    inbox: "queue.SimpleQueue[Callable[[int], None] | None]",
    done: "queue.SimpleQueue[BaseException | None]",
) -> None:
    while work := inbox.get():
        try:
            work(number)
        except BaseException as error:
            done.put(error)
        else:
            done.put(None)
        del work  # it refers to the pool, which could otherwise never be collected


def spans(total: int, size: int) -> list[slice]:
    """`range(total)` in pieces of `size`; the last may be shorter."""
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]
