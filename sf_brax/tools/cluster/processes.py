"""The backend for one machine: a sweep's runs as processes, a few at a time."""

import collections
import contextlib
import logging
import math
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping

from sf_brax.processes.signals import StopRequest
from sf_brax.tools.cluster import locks, status, variables
from sf_brax.tools.cluster.allotments import allot
from sf_brax.tools.cluster.attempt import Attempt
from sf_brax.tools.cluster.ledger import Ledger, Submission
from sf_brax.tools.cluster.manifest import Manifest
from sf_brax.tools.cluster.settings import LaunchRequest
from sf_brax.tools.cluster.states import survey
from sf_brax.tools.cluster.trainers import Checked

log = logging.getLogger(__name__)
_POLL_SECONDS = 0.25


class Processes:
    """The backend for one machine. Making it checks the machine, and writes nothing."""

    def __init__(
        self,
        request: LaunchRequest,
        manifest: Manifest,
        configs: Mapping[int, Checked],
        environment: Mapping[str, str],
    ) -> None:
        self._settings, self._manifest, self._environment = request.sweep, manifest, environment
        self._ledger = Ledger(manifest)
        self._allotments = allot(request, list(configs.values()), environment)
        self._submission = Submission(self._ledger.next_number(), "processes", list(configs))
        self._waiting = collections.deque(configs)
        self._running: dict[int, Attempt] = {}  # by slot
        self._lock = -1

    @contextlib.contextmanager
    def queued(self) -> Iterator[None]:
        """While this lasts, other launchers see the runs as queued or running."""
        with locks.holding(self._ledger.launcher_lock(self._submission)) as self._lock:
            self._ledger.workdir(self._submission).mkdir(exist_ok=True)
            self._ledger.record(self._submission)
            yield

    def run(self) -> signal.Signals | None:
        """Wait until all runs have ended, and return the signal that stopped them if one did."""
        log.info("Runs to go: %d, %d at a time", len(self._waiting), len(self._allotments))
        started = shown = -math.inf
        with StopRequest().listening() as stop:
            while self._waiting or self._running:
                if stop.signal or self._ledger.submissions()[self._submission.number].cancelled:
                    self._waiting.clear()
                    for attempt in self._running.values():
                        attempt.stop(signal.SIGTERM)
                self._collect()
                free = [slot for slot in range(len(self._allotments)) if slot not in self._running]
                now = time.monotonic()
                if self._waiting and free and now - started >= self._settings.pause_between:
                    started = now
                    self._start(self._waiting.popleft(), free[0])
                if self._settings.watch and now - shown >= self._settings.watch_interval:
                    shown = now
                    status.redraw(status.report(self._manifest, survey(self._manifest)))
                time.sleep(_POLL_SECONDS)
            return stop.signal

    def _start(self, index: int, slot: int) -> None:
        run, place = self._manifest.sweep.runs[index], self._allotments[slot]
        gpus = {} if place.gpus is None else {"CUDA_VISIBLE_DEVICES": place.gpus}
        environment = variables.for_run({**self._environment, **gpus}, run)
        path = self._ledger.log(self._submission, index)
        self._running[slot] = Attempt(self._manifest, self._submission, index)
        with path.open("ab") as output:
            self._running[slot].start(
                environment,
                place.cores,
                stdout=output,
                stderr=subprocess.STDOUT,
                pass_fds=[self._lock],
            )
        log.info("Started %s, with its log in %s", run.name, path)

    def _collect(self) -> None:
        for slot, attempt in list(self._running.items()):
            if (code := attempt.poll()) is not None:
                del self._running[slot]
                attempt.conclude(code)
                name = self._manifest.sweep.runs[attempt.index].name
                level = logging.WARNING if code else logging.INFO
                log.log(level, "%s ended with exit code %d", name, code)
