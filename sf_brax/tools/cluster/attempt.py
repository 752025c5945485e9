"""One start of one run's trainer, with its outcome on record. Both backends use it."""

import signal
import subprocess
import sys
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from sf_brax.hardware.system import start_tied
from sf_brax.tools.cluster.ledger import AttemptRecord, Ledger, Submission
from sf_brax.tools.cluster.log_tail import read_progress
from sf_brax.tools.cluster.manifest import Manifest
from sf_brax.tools.cluster.states import is_stop

MAX_STALLS = 5


class Attempt:
    """One start of a run's trainer. Of a run's ranks, only the first is `recorded`."""

    def __init__(
        self, manifest: Manifest, submission: Submission, index: int, recorded: bool = True
    ) -> None:
        self.index, self._manifest, self._submission = index, manifest, submission
        self._ledger, self._recorded = Ledger(manifest), recorded
        self._process: subprocess.Popen[bytes] | None = None
        self._stopping = False
        self.outcome = AttemptRecord(submission.number, manifest.digest(index), time.time())
        earlier = self._ledger.outcome(index)
        if earlier and earlier.submission == submission.number:
            self.outcome = replace(self.outcome, frames=earlier.frames, stalls=earlier.stalls)

    def _record(self, **changes: Any) -> None:
        self.outcome = replace(self.outcome, **changes)
        if self._recorded:
            self._ledger.record_outcome(self.index, self.outcome)

    def start(
        self, environment: Mapping[str, str], cores: Collection[int] = (), **options: Any
    ) -> None:
        """`options` are for `Popen`. If this process is killed, the trainer saves and exits."""
        self._record()
        module = self._manifest.sweep.runs[self.index].module
        command = [sys.executable, "-m", module, *self._manifest.arguments(self.index)]
        self._process = start_tied(
            command, environment, cores, signal.SIGTERM, stdin=subprocess.DEVNULL, **options
        )

    def stop(self, number: signal.Signals) -> None:
        if self._process and not self._stopping:
            self._stopping = True
            self._process.send_signal(number)

    def poll(self) -> int | None:
        """Return the trainer's exit code once it has ended, as a shell would give it."""
        code = self._process.poll() if self._process else None
        return 128 - code if code is not None and code < 0 else code

    def conclude(self, code: int, requeueing: bool = False) -> int:
        """Record the exit code, or a failure if requeueing has stopped making progress."""
        reading = read_progress(self._ledger.log(self._submission, self.index))
        frames = reading.frames if reading else 0
        stalls = self.outcome.stalls + requeueing if frames <= self.outcome.frames else 0
        if is_stop(code) and stalls >= MAX_STALLS:
            code = 1
        self._record(exit_code=code, frames=frames, stalls=stalls)
        return code
