"""Writes a run's files. The disk is first touched when the workers are ready to train."""

import logging
import math
import time
from typing import TYPE_CHECKING, Any

from sf_brax.config.settings import Config
from sf_brax.errors import UsageError
from sf_brax.runs import config_file
from sf_brax.runs.checkpoint_files import Found
from sf_brax.runs.checkpoint_writer import CheckpointWriter
from sf_brax.runs.directory import RunDirectory
from sf_brax.runs.formats import Progress, Snapshot
from sf_brax.runs.log import RunLog
from sf_brax.runs.progress import ProgressMeter

if TYPE_CHECKING:
    from sf_brax.runs.summaries import SummaryWriter

log = logging.getLogger(__name__)
_REPORT_SECONDS = 5.0


class Recorder:
    def __init__(
        self,
        config: Config,
        document: dict[str, Any],
        directory: RunDirectory,
        resumed: Found | None,
        run_log: RunLog,
    ) -> None:
        self._config, self._document, self._directory = config, document, directory
        self._resumed, self._run_log = resumed, run_log
        self.progress = ProgressMeter(resumed.contents.env_steps if resumed else 0)
        self._checkpoints = CheckpointWriter(directory.path, config.save)
        self._summaries: SummaryWriter | None = None
        self._reported = self._flushed = time.monotonic()
        self._written: dict[str, int] = {}  # the step at which each tag was last written

    @property
    def is_open(self) -> bool:
        return self._summaries is not None

    def begin(self) -> None:
        """All workers of a generation are ready."""
        self.progress.begin()
        self._reported = time.monotonic()
        if not self.is_open:
            self._open()

    def _open(self) -> None:
        from sf_brax.runs.summaries import SummaryWriter  # slow, and not needed to start workers

        path = self._directory.path
        self._directory.claim(self._config.run.restart_behavior)
        try:
            config_file.write(path, self._document)
            if self._resumed:
                self._resumed.set_aside_passed_over()
            self._summaries = SummaryWriter(path)
        except OSError as error:
            raise UsageError(f"Cannot write to {path}: {error.strerror}.") from None
        self._run_log.append_to(path / "sf_log.txt" if self._config.report.log_to_file else None)

    def update(self, progress: Progress) -> None:
        self.progress.update(progress)

    def scalars(self, values: dict[str, float]) -> None:
        step = self.progress.last.env_steps
        if "train/lr" in values:
            fps, throughput = self.progress.rates()
            values = values | {"train/env_steps": step}
            if not math.isnan(fps):
                values |= {"perf/_fps": fps, "perf/_sample_throughput": throughput}
        fresh = {tag: value for tag, value in values.items() if self._written.get(tag) != step}
        if self._summaries and fresh:
            self._summaries.add(step, fresh)
            self._written.update(dict.fromkeys(fresh, step))

    def snapshot(self, snapshot: Snapshot) -> None:
        self._checkpoints.offer(snapshot)

    def restart(self, env_steps: int) -> None:
        self._checkpoints.save_now()
        self.progress.rewind(env_steps)
        if self._summaries:
            self._summaries.rewind()

    def _report(self) -> None:
        for line in self.progress.lines():
            log.info("%s", line)

    def tick(self) -> None:
        now = time.monotonic()
        if self.progress.is_running and now - self._reported >= _REPORT_SECONDS:
            self._reported = now
            self._report()
        if self._summaries and now - self._flushed >= self._config.report.flush_summaries_interval:
            self._flushed = now
            self._summaries.flush()

    def finish(self) -> bool:
        """Returns whether the newest snapshot is on disk."""
        saved = self._checkpoints.close()
        if self._summaries:
            self._summaries.flush()
            self._report()
        if not saved:
            log.error(
                "The last checkpoint could not be saved. A resume starts from an earlier one."
            )
        return saved
