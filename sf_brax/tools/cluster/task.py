"""An array's task runs `python -m sf_brax.cluster.task FOLDER SUBMISSION RUN TIMEOUT`.

A user's template stands between the batch script and this process, and passes on neither signals
nor exit codes. So the script writes the signal that it got to `RUN.stop`, and this process writes
how the run ended to `RUN.exit`. Queued scripts outlive an upgrade, so none of this may change.
"""

import contextlib
import logging
import math
import os
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from sf_brax.errors import UsageError
from sf_brax.processes.signals import StopRequest
from sf_brax.runs.log import logging_to_console
from sf_brax.tools.cluster import manifest, variables
from sf_brax.tools.cluster.attempt import MAX_STALLS, Attempt
from sf_brax.tools.cluster.ledger import Ledger
from sf_brax.tools.cluster.manifest import Manifest
from sf_brax.tools.cluster.states import is_stop

log = logging.getLogger(__name__)
_POLL_SECONDS = 0.25


def _relayed(path: Path) -> signal.Signals | None:
    with contextlib.suppress(OSError, KeyError):
        return signal.Signals[path.read_text().strip()]
    return None


def _run(frozen: Manifest, number: int, index: int, timeout: float, stop: StopRequest) -> int:
    ledger, run = Ledger(frozen), frozen.sweep.runs[index]
    submission = ledger.submissions()[number]
    is_first_rank = os.environ.get("SLURM_PROCID", "0") == "0"
    attempt = Attempt(frozen, submission, index, is_first_rank)
    deadline = time.monotonic() + (timeout or math.inf)

    def asked() -> signal.Signals | None:
        overdue = signal.SIGUSR1 if time.monotonic() > deadline else None
        return stop.signal or _relayed(ledger.stop_file(index)) or overdue

    if reason := signal.SIGTERM if submission.cancelled else asked():
        code = 128 + reason
    else:
        log.info("Starting %s (requeues: %s)", run.name, os.environ.get("SLURM_RESTART_COUNT", 0))
        attempt.start(variables.for_run(os.environ, run))
        while (polled := attempt.poll()) is None:
            if reason := reason or asked():
                attempt.stop(reason)
            time.sleep(_POLL_SECONDS)
        code = polled
    requeueing = is_stop(code) and signal.SIGUSR1 in (reason, code - 128)
    if (recorded := attempt.conclude(code, requeueing)) != code:
        log.error(
            "Error: %d attempts in a row ended before their first new frame. Raise --slurm_time "
            "or --slurm_timeout.",
            MAX_STALLS,
        )
    elif requeueing:
        recorded = 128 + signal.SIGUSR1
    if is_first_rank:
        ledger.exit_file(index).write_text(f"{recorded}\n")
    return recorded


def main(argv: Sequence[str] | None = None) -> int:
    """Return the trainer's exit code. 128 + SIGUSR1 asks the script to requeue the task."""
    argv = sys.argv[1:] if argv is None else argv
    with logging_to_console(), StopRequest().listening() as stop:
        try:
            if len(argv) != 4:
                raise UsageError("$CMD takes no flags in a template. Put them in the sweep.")
            if not (frozen := manifest.read(Path(argv[0]))):
                raise UsageError(f"There is no manifest in {argv[0]}. Is --train_dir shared?")
            return _run(frozen, int(argv[1]), int(argv[2]), float(argv[3]), stop)
        except UsageError as error:
            log.error("Error: %s", error)
            return 2
