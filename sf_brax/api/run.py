"""Training as a function call."""

from __future__ import annotations

import inspect
import logging
import signal
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from sf_brax.api.settings import checked_settings, command_line
from sf_brax.api.training import TrainingRequest, train
from sf_brax.config import reference
from sf_brax.errors import TrainingError, UsageError
from sf_brax.processes.child import as_main
from sf_brax.processes.signals import StopRequest
from sf_brax.runs import checkpoint_files
from sf_brax.runs.listener import Listener
from sf_brax.runs.log import logging_to_console
from sf_brax.supervisor.ending import ExitCode

if TYPE_CHECKING:
    from sf_brax.api.policy import Policy


@dataclass(frozen=True)
class Progress:
    """A run's progress. `summaries` has each tag's latest value; `stop()` saves and ends it."""

    policy_index: int
    env_steps: int
    fps: float | None  # none until two updates have been timed
    reward: float | None  # none until `stats_avg` episodes have ended
    summaries: Mapping[str, float] = field(repr=False)
    stop: Callable[[], None] = field(repr=False)


@dataclass(frozen=True)
class Result:
    """A run's result, by policy 0. `reward` is none if this call has not seen one."""

    folder: Path
    env_steps: int
    reward: float | None
    stopped: bool  # by the callback

    def load_policy(self, checkpoint: str = "latest", policy_index: int = 0) -> Policy:
        from sf_brax.api.policy import load_policy

        return load_policy(self.folder, checkpoint, policy_index)


class _Watcher(Listener):
    """A listener that calls the callback, and keeps its error until the run has been saved."""

    def __init__(self, callback: Callable[[Progress], object], stop: StopRequest) -> None:
        self._callback, self._stop, self._main = callback, stop, sys.modules["__main__"]
        self._latest: dict[int, dict[str, float]] = {}
        self.error: BaseException | None = None

    def scalars(self, policy: int, step: int, values: Mapping[str, float]) -> None:
        latest = self._latest[policy] = {**self._latest.get(policy, {}), **values}
        if "train/lr" not in values or self._stop.had_enough:
            return
        figures = latest.get("perf/_fps"), latest.get("reward/reward")
        try:
            with as_main(self._main):
                self._callback(Progress(policy, step, *figures, latest, self._stop.finish_early))
        except BaseException as error:
            self.error = error
            self._stop.finish_early()


def _refuse_while_imported() -> None:
    if any(frame.filename == reference.__file__ for frame in inspect.stack(context=0)):
        raise UsageError(
            "This file starts training whenever it is imported, and the run imports it for its "
            'classes. Put the call under `if __name__ == "__main__":`'
        )


def run(
    config: Mapping[str, Any],
    on_progress: Callable[[Progress], object] | None = None,
    *,
    quiet: bool = False,
) -> Result:
    """Train as the command does. `config` maps the names of flags to their values.

    `on_progress` is called in this thread with every summary. Bad settings raise `UsageError`, and
    a failed run raises `TrainingError`. Ctrl-C saves, and then raises `KeyboardInterrupt`. With
    `quiet`, only warnings and errors reach the console.
    """
    _refuse_while_imported()
    if on_progress is not None and not callable(on_progress):
        raise UsageError(f"on_progress must be a function, not {on_progress!r}.")
    with logging_to_console() as run_log, StopRequest().listening() as stop:
        run_log.console_level = logging.WARNING if quiet else logging.INFO
        typed = checked_settings(config)
        watcher = _Watcher(on_progress, stop) if on_progress else None
        # A spawned process runs its parent's main script again. Ours need nothing from it.
        with as_main(ModuleType("__main__")):
            outcome = train(TrainingRequest(typed, command_line(typed), stop, run_log, watcher))
    if stop.signal:
        signal.raise_signal(stop.signal)
    if watcher and watcher.error:
        raise watcher.error
    if outcome.ending.code != ExitCode.FINISHED or not outcome.config:
        raise TrainingError(outcome.ending.text or "A signal ended the run.")
    found = checkpoint_files.newest(outcome.config.folder)
    frames = found.contents.env_steps if found else 0
    return Result(outcome.config.folder, frames, outcome.reward, stop.had_enough)
