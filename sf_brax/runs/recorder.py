"""A recorder writes a run's files. It first touches the disk once the workers are ready."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sf_brax.config.settings import Config
from sf_brax.envs.prepare import PreparedEnv
from sf_brax.envs.shape import Figure
from sf_brax.envs.specify import env_spec
from sf_brax.errors import UsageError
from sf_brax.runs import config_file, env_code, progress_lines, settings_file, task_files
from sf_brax.runs.checkpoint_files import Found
from sf_brax.runs.directory import RunDirectory
from sf_brax.runs.listener import Listener
from sf_brax.runs.log import RunLog
from sf_brax.runs.measures import measures_of
from sf_brax.runs.policy_record import PolicyRecord

log = logging.getLogger(__name__)
_REPORT_SECONDS, _BAR_SECONDS = 5.0, 0.25


@dataclass(frozen=True)
class Claim:
    directory: RunDirectory
    document: dict[str, Any]  # the new `config.json`


class Recorder:
    """A recorder without a claim writes nothing, as befits a rank other than 0."""

    def __init__(
        self,
        config: Config,
        claim: Claim | None,
        resumed: Sequence[Found | None],
        run_log: RunLog,
        listener: Listener,
    ) -> None:
        self._config, self._claim, self._run_log, self._listener = config, claim, run_log, listener
        folder = claim.directory if claim else config.folder
        self.policies = [
            PolicyRecord(config, folder, k, found, listener) for k, found in enumerate(resumed)
        ]
        self._meters = [policy.progress for policy in self.policies]
        for meter in self._meters:
            if meter.last.env_steps > config.run.train_for_env_steps:
                meter.end()
        self.is_open = False
        self._measures: list[Figure] = []
        self._reported = self._flushed = self._drawn = time.monotonic()

    def open(self, env: PreparedEnv) -> None:
        """Begin to write, now that all workers are ready for the first time."""
        if self._claim:
            self._write_start(self._claim, env)
        self._measures = measures_of(env.shape)
        self.is_open, self._reported = True, time.monotonic()
        self._listener.begin()

    def _write_start(self, claim: Claim, env: PreparedEnv) -> None:
        path = claim.directory.path
        claim.directory.claim(self._config.run.restart_behavior)
        try:
            config_file.write(path, claim.document)
            claim.directory.go_live()
            settings_file.write(path, self._config, env)
            frames = min(meter.last.env_steps for meter in self._meters)
            task_files.keep(path, self._config.env.task)
            env_code.keep(path, env_spec(self._config.env), frames)
            for policy in self.policies:
                policy.open()
        except OSError as error:
            raise UsageError(f"Cannot write to {path}: {error.strerror}.") from None
        self._run_log.append_to(
            claim.directory.log_path if self._config.report.log_to_file else None
        )

    def training_seconds(self) -> float:
        return max(meter.training_seconds() for meter in self._meters)

    def collected_line(self) -> str:
        return progress_lines.collected(self._meters)

    def _report(self) -> None:
        for line in progress_lines.report(self._meters):
            log.info("%s", line)

    def _footer(self, width: int, height: int) -> str:
        """Draw the bar under the table of the policy whose reward it shows."""
        from sf_brax.runs import live_table  # only a terminal needs rich

        rewards = [meter.last.reward for meter in self._meters]
        best = max(range(len(rewards)), key=lambda k: (rewards[k] is not None, rewards[k] or 0))
        figures = self._meters[best].last, self.policies[best].latest, self._measures
        sections = live_table.sections(*figures, self._config, best)
        bar = progress_lines.bar(self._meters, self._config.run, width)
        return "\n".join([*live_table.drawn(sections, width, height - 1), bar])

    def tick(self) -> None:
        now = time.monotonic()
        if not any(meter.is_running for meter in self._meters):
            self._reported = now
        elif now - self._reported >= _REPORT_SECONDS:
            self._reported = now
            self._report()
        if self._claim and now - self._drawn >= _BAR_SECONDS:
            self._drawn = now
            self._run_log.show_footer(self._footer)
        if now - self._flushed >= self._config.report.flush_summaries_interval:
            self._flushed = now
            for policy in self.policies:
                policy.flush()

    def finish(self, hurried: Callable[[], bool]) -> bool:
        """Close the files, and return whether the newest snapshots are on disk."""
        self._run_log.show_footer(None)
        saved = [policy.checkpoints.close() for policy in self.policies]
        for policy in self.policies:
            policy.close_replay()
        if self.is_open:
            for policy in self.policies:
                policy.flush()
            self._report()
            self._listener.close(hurried)
        if not all(saved):
            log.error(
                "The last checkpoint could not be saved. A resume starts from an earlier one."
            )
        return all(saved)
