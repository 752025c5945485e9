"""The reporter writes a world model's log, bar, summaries, checkpoints and plots."""

import logging
import time
from collections.abc import Callable, Mapping

from sf_brax.config.settings import SaveSettings
from sf_brax.runs import progress_lines
from sf_brax.runs.checkpoint_writer import CheckpointWriter
from sf_brax.runs.folders import RunFolder
from sf_brax.runs.formats import Snapshot
from sf_brax.runs.listener import Listeners
from sf_brax.runs.log import RunLog
from sf_brax.runs.summaries import SummaryWriter
from sf_brax.tools.listeners.diagnostics import Diagnostics
from sf_brax.world_model.settings import TrainConfig

log = logging.getLogger(__name__)
_PLOTTER = "sf_brax.world_model.plots:WorldModelPlotter"
_REPORT_SECONDS, _BAR_SECONDS = 5.0, 0.25


class Reporter:
    def __init__(
        self, config: TrainConfig, folder: RunFolder, env: str, steps: range, run_log: RunLog
    ) -> None:
        """`steps` are those that are still to be taken."""
        self._first, self._total, self._run_log = steps.start, steps.stop, run_log
        plots = Diagnostics(folder, lambda _, step: f"{env} at step {step:,}", plotter=_PLOTTER)
        self._listeners = Listeners([plots] if config.run.diagnostics else [])
        saving = SaveSettings(keep_checkpoints=config.run.keep_checkpoints)
        self._checkpoints = CheckpointWriter(folder, saving, 0, self._listeners.checkpoint_saved)
        self._summaries = SummaryWriter(folder)
        self._speed: float | None = None  # these two come with the first summary
        self._loss: float | None = None
        self._began = self._reported = self._drawn = time.monotonic()
        self._listeners.begin()

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        self._summaries.add(step, values)
        self._speed = values.get("perf/steps_per_second", self._speed)
        self._loss = values.get("train/loss", self._loss)

    def save(self, snapshot: Snapshot) -> None:
        self._checkpoints.offer(snapshot)
        self._checkpoints.save_now()
        self._summaries.flush()

    def _steps_per_second(self, step: int) -> float:
        return self._speed or (step - self._first) / max(time.monotonic() - self._began, 1e-9)

    def _loss_text(self) -> str:
        return "" if self._loss is None else f", loss {self._loss:.4g}"

    def _report(self, step: int) -> None:
        speed = self._steps_per_second(step)
        log.info("Step %d of %d: %.1f steps/s%s", step, self._total, speed, self._loss_text())
        self._summaries.flush()

    def _bar(self, step: int, width: int) -> str:
        speed = self._steps_per_second(step)
        left = progress_lines.clock((self._total - step) / speed) if speed else "?"
        text = f"{step:,}/{self._total:,} steps, {speed:.0f}/s{self._loss_text()}, {left} left"
        return progress_lines.drawn(step / self._total, text, width)

    def tick(self, step: int) -> None:
        now = time.monotonic()
        if now - self._reported >= _REPORT_SECONDS:
            self._reported = now
            self._report(step)
        if now - self._drawn >= _BAR_SECONDS:
            self._drawn = now
            self._run_log.show_footer(lambda width, _: self._bar(step, width))

    def close(self, step: int, hurried: Callable[[], bool]) -> bool:
        """Finish writing, and return whether the newest snapshot is on disk."""
        self._run_log.show_footer(None)
        self._report(step)
        saved = self._checkpoints.close()
        self._listeners.close(hurried)
        return saved
