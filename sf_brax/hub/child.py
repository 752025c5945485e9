"""Calls functions in a child process, which can be abandoned at any moment.

A thread could not be: the Hub's client waits without a time limit, partly in native code.
Requests and answers are lines of JSON. The child ends when its parent does.
"""

import contextlib
import json
import os
import queue
import select
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from sf_brax.errors import UsageError

_POLL_SECONDS = 0.05


class Failed(Exception):
    """`passing` causes, such as a network that is down, may be gone at the next try.

    `wait` is the seconds until a rate limit is over, if that is the cause.
    """

    def __init__(self, text: str, passing: bool = False, wait: float | None = None) -> None:
        super().__init__(text)
        self.passing, self.wait = passing, wait


class Abandoned(Failed):
    """There was no answer in time."""


def never() -> bool:
    return False


class Child:
    """Runs `python -m module`, which calls `serve`, from the first call on."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._process: subprocess.Popen[bytes] | None = None

    def _start(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", self._module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # progress bars, and whatever might quote a token
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for the parent
        )

    def call(self, name: str, args: list[Any], seconds: float, give_up: Callable[[], bool]) -> Any:
        try:
            if not self._process or self._process.poll() is not None:
                self.close()
                self._process = self._start()
            assert self._process.stdin and self._process.stdout
            self._process.stdin.write(json.dumps([name, args]).encode() + b"\n")
            self._process.stdin.flush()
            deadline = time.monotonic() + seconds
            while not select.select([self._process.stdout], [], [], _POLL_SECONDS)[0]:
                if (stopping := give_up()) or time.monotonic() > deadline:
                    self.close()
                    cause = "The run is stopping." if stopping else f"No answer in {seconds:.0f} s."
                    raise Abandoned(cause, passing=True)
            answer = json.loads(self._process.stdout.readline())
        except (OSError, ValueError):
            self.close()
            raise Failed(f"The process for {self._module} died.", passing=True) from None
        if "failed" in answer:
            raise Failed(*answer["failed"])
        return answer["value"]

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(OSError), process:
                process.kill()


def _plainly(error: Exception) -> Failed:
    return Failed(str(error) if isinstance(error, UsageError) else f"{error!r}.")


def serve(
    functions: Mapping[str, Callable[..., Any]], explain: Callable[[Exception], Failed] = _plainly
) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries print
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()

    def listen() -> None:
        for line in sys.stdin:
            requests.put(line)
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        name, args = json.loads(requests.get())
        try:
            answer = {"value": functions[name](*args)}
        except Exception as error:
            failure = explain(error)
            answer = {"failed": [str(failure), failure.passing, failure.wait]}
        print(json.dumps(answer), file=answers, flush=True)
