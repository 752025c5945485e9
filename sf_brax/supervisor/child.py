"""One worker process, seen from the supervisor."""

import contextlib
import multiprocessing
import os
import queue
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psutil

from sf_brax.hardware.limits import out_of_memory_kills
from sf_brax.supervisor.signals import deaf_children
from sf_brax.workers import entry
from sf_brax.workers.heartbeat import Board, Pulse, busiest
from sf_brax.workers.messages import Message, Retune
from sf_brax.workers.placement import Seat
from sf_brax.workers.shared_file import SharedFile


class Child:
    def __init__(
        self,
        seat: Seat,
        board: Board,
        inbox: "queue.SimpleQueue[Message]",
        work: Callable[..., None],
        args: tuple[Any, ...],
    ) -> None:
        self.seat, self._board = seat, board
        context = multiprocessing.get_context("spawn")
        self._stack_file = SharedFile()
        self._connection, to_parent = context.Pipe()
        # The arguments are megabytes. Through the spawning pipe they would block this process
        # for good if the child were killed or stopped before it had read them.
        self._arguments = entry.Arguments(args)
        main_args = (os.getpid(), to_parent, self._stack_file, board, seat, work, self._arguments)
        self._process = context.Process(target=entry.main, name=seat.name, args=main_args)
        with deaf_children():
            self._process.start()
        to_parent.close()
        self._status = psutil.Process(self._process.pid)
        self._memory_kills = out_of_memory_kills()
        # A thread reads, since a child that is stopped in mid-message would block its reader.
        self._reader = threading.Thread(target=self._read, args=(inbox,), daemon=True)
        self._reader.start()
        self._writer = ThreadPoolExecutor(1)  # for the same reason

    def _read(self, inbox: "queue.SimpleQueue[Message]") -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                inbox.put(self._connection.recv())

    def tell(self, order: Retune) -> None:
        """An order to a process that has died is dropped."""
        self._writer.submit(self._connection.send, order)

    @property
    def pid(self) -> int:
        return self._status.pid

    @property
    def ended(self) -> bool:
        """Whether the process is gone, and all that it sent is in the inbox."""
        if self._process.exitcode is None:
            return False
        self._reader.join(0.5)
        return True

    def pulses(self) -> dict[str, Pulse]:
        return {name: self._board.pulse(name) for name in self.seat.components}

    def effort(self) -> float:
        """Grows while the process computes, or waits for a disk."""
        try:
            if self._status.status() == psutil.STATUS_DISK_SLEEP:
                return time.monotonic()
            return sum(self._status.cpu_times()[:2])
        except psutil.Error:
            return 0.0

    def megabytes(self) -> float:
        try:
            return self._status.memory_info().rss / 1e6
        except psutil.Error:
            return 0.0

    def _dumped(self) -> str:
        return self._stack_file.read().decode(errors="replace").strip()

    def stack(self) -> str:
        """The Python stack of a process that hangs or is stopped."""
        with contextlib.suppress(psutil.Error):
            self._status.send_signal(entry.DUMP_STACK)
            self._status.send_signal(signal.SIGCONT)
        deadline, seen = time.monotonic() + 1, ""
        while time.monotonic() < deadline and not (seen and seen == self._dumped()):
            seen = self._dumped()
            time.sleep(0.05)
        return seen or "(It gave no Python stack.)"

    def obituary(self) -> str:
        """Why a process ended that did not say so itself."""
        code, who = self._process.exitcode or 0, ", ".join(busiest(self.pulses()))
        if code >= 0:
            return f"{who} (process {self.pid}) exited unexpectedly, with status {code}."
        names = {number.value: number.name for number in signal.Signals}
        text = f"{who} (process {self.pid}) was killed by {names.get(-code, f'signal {-code}')}."
        if -code == signal.SIGKILL and out_of_memory_kills() > self._memory_kills:
            text += " Memory ran out: lower --env_agents, or give the job more."
        return f"{text}\n{self._dumped()}".rstrip()

    def kill(self) -> None:
        self._process.kill()
        self._process.join(2)  # one stuck in the kernel cannot be waited for
        self._reader.join(1)
        self._writer.shutdown(wait=self._process.exitcode is not None, cancel_futures=True)
        if self._process.exitcode is not None:
            self._process.close()
        self._connection.close()
        self._stack_file.close()
        self._arguments.close()
