"""A channel is a worker's pipe to the supervisor. A thread writes, so sending never blocks."""

import logging
import logging.handlers
import queue
import threading
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

from sf_brax.workers.messages import Cause, Failure, Message, Retune


class Channel:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._outbox: queue.Queue[Message | Callable[[], Message]] = queue.Queue()
        threading.Thread(target=self._write, daemon=True).start()

    def send(self, message: Message | Callable[[], Message]) -> None:
        """Queue a message, or a function that the writing thread calls to make the message."""
        self._outbox.put(message)

    def received(self) -> Iterator[Retune]:
        while self._connection.poll():
            yield self._connection.recv()

    def request(self) -> Any:
        """Wait for the supervisor's next message."""
        return self._connection.recv()

    def flush(self) -> None:
        self._outbox.join()

    def log_handler(self) -> logging.Handler:
        return logging.handlers.QueueHandler(self._outbox)

    def _write(self) -> None:
        while True:
            item = self._outbox.get()
            try:
                self._connection.send(item() if callable(item) else item)
            except ConnectionError:
                pass  # the supervisor is gone, and this process is about to follow
            except Exception:
                self.send(Failure(Cause.CRASH, f"Cannot report:\n{traceback.format_exc()}"))
            finally:
                self._outbox.task_done()
