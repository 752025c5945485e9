"""A program that signals a child whose parent has ended: `guard.py PARENT CHILD PID SIGNAL`.

The first two are pipes, of which each process holds the other end for as long as it lives.
"""

import contextlib
import os
import select
import signal
import sys


def main(parent: int, child: int, pid: int, number: int) -> None:
    for meant_for_others in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"):
        signal.signal(getattr(signal, meant_for_others), signal.SIG_IGN)
    pipes = select.poll()
    for pipe in (parent, child):
        pipes.register(pipe, select.POLLIN)
    if child not in dict(pipes.poll()):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
