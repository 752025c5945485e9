"""A record keeps one policy's progress, checkpoints, replay buffer and summaries."""

import contextlib
import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from sf_brax.config.settings import Config
from sf_brax.envs.shape import EnvShape
from sf_brax.envs.specify import env_spec
from sf_brax.runs import env_code, replay_file
from sf_brax.runs.checkpoint_files import Found
from sf_brax.runs.checkpoint_writer import CheckpointWriter
from sf_brax.runs.folders import RunFolder
from sf_brax.runs.listener import Listener
from sf_brax.runs.progress import ProgressMeter
from sf_brax.runs.replay import Replay, replay_bytes

if TYPE_CHECKING:
    from sf_brax.runs.summaries import SummaryWriter


class PolicyRecord:
    def __init__(
        self,
        config: Config,
        folder: RunFolder,
        policy: int,
        resumed: Found | None,
        listener: Listener,
    ) -> None:
        self.folder, self._policy = folder, policy
        self._resumed, self._listener = resumed, listener
        self.progress = ProgressMeter(resumed.contents.env_steps if resumed else 0)
        self.checkpoints = CheckpointWriter(folder, config.save, policy, listener.checkpoint_saved)
        self.constants: Mapping[str, float] = {}  # written with every summary of the learner's
        self.latest: dict[str, float] = {}  # each summary's last value
        self._config = config
        self._replay: Replay | None = None
        self._has_loaded_replay = False
        self._summaries: SummaryWriter | None = None
        self._written: dict[str, int] = {}  # the step at which each tag was last written

    def open(self) -> None:
        from sf_brax.runs.summaries import SummaryWriter  # slow, and not needed to start workers

        if self._resumed:
            self._resumed.set_aside_passed_over()
        if self._replay and not self._has_loaded_replay:
            replay_file.keep_unused(self.folder, self._policy)
        self._summaries = SummaryWriter(self.folder, self._policy)

    def replay(self, shape: EnvShape) -> Replay | None:
        """Return the buffer, if the algorithm has one. Every generation gets the same one."""
        if self._replay is None and replay_bytes(self._config, shape):
            self._replay = Replay(self._config, shape)
            if self._resumed:
                place = self.folder, self._policy
                self._has_loaded_replay = replay_file.load(self._replay, *place, self._is_edited())
        return self._replay

    def _is_edited(self) -> bool:
        """Tell whether any of the env's files has changed since the last start."""
        with contextlib.suppress(ValueError):
            spec = env_spec(self._config.with_task(None).env)
            return bool(env_code.changed_files(Path(self.folder), spec))
        return False

    def close_replay(self) -> None:
        """Save and free the buffer, after the last generation."""
        if self._replay:
            if self._summaries:  # the folder is this run's
                replay_file.save(self._replay, self.folder, self._policy)
            self._replay.close()

    def scalars(self, values: Mapping[str, float]) -> None:
        step = self.progress.last.env_steps
        self.latest |= values
        if "train/lr" in values:
            fps, throughput = self.progress.rates()
            values = {**values, **self.constants, "train/env_steps": step}
            if not math.isnan(fps):
                values |= {"perf/_fps": fps, "perf/_sample_throughput": throughput}
        fresh = {tag: value for tag, value in values.items() if self._written.get(tag) != step}
        if self._summaries and fresh and self._summaries.add(step, fresh):
            self._written.update(dict.fromkeys(fresh, step))
            self._listener.scalars(self._policy, step, fresh)

    def restart(self, env_steps: int) -> None:
        self.checkpoints.save_now()
        self.progress.rewind(env_steps)
        if self._summaries:
            self._summaries.rewind()

    def retire(self) -> None:
        """Save and end this policy, which is finished while others are not."""
        self.checkpoints.save_now()
        self.progress.end()

    def flush(self) -> None:
        if self._summaries:
            self._summaries.flush()
