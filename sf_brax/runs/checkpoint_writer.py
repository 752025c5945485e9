"""A thread writes snapshots to disk when they are due, and tries again if the disk is full."""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path

from sf_brax.config.settings import SaveSettings
from sf_brax.files import write_atomically
from sf_brax.runs.checkpoint_files import MILESTONES, file_name, listed, policy_folder
from sf_brax.runs.folders import RunFolder, make_inside
from sf_brax.runs.formats import Snapshot
from sf_brax.runs.listener import SavedCheckpoint

log = logging.getLogger(__name__)
_RETRY_SECONDS = 5.0


class CheckpointWriter:
    def __init__(
        self,
        run: RunFolder,
        settings: SaveSettings,
        policy: int = 0,
        on_saved: Callable[[SavedCheckpoint], None] = lambda saved: None,
    ) -> None:
        self._run, self._settings = run, settings
        self._folder = policy_folder(Path(run), policy)  # as of the last write
        self._policy, self._on_saved = policy, on_saved
        self._newest: Snapshot | None = None
        self._saved_steps = -1
        self._queued = dict.fromkeys(("latest", "milestone"), time.monotonic())
        self._pending: dict[str, Snapshot] = {}  # only the newest of each kind waits
        self._changed, self._closing = threading.Condition(), False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def offer(self, snapshot: Snapshot) -> None:
        now, settings = time.monotonic(), self._settings
        periods = {"latest": settings.save_every_sec, "milestone": settings.save_milestones_sec}
        due = [kind for kind, period in periods.items() if 0 < period <= now - self._queued[kind]]
        self._queued.update(dict.fromkeys(due, now))
        if self._newest is None:
            due.append("latest")
        if snapshot.new_best is not None:
            due.append("best")
        self._newest = snapshot
        self._queue(due)

    def save_now(self) -> None:
        if self._newest:
            self._queue(["latest"])

    def _queue(self, kinds: list[str]) -> None:
        assert self._newest is not None
        with self._changed:
            self._pending.update(dict.fromkeys(kinds, self._newest))
            self._changed.notify()

    def close(self) -> bool:
        """Write the newest snapshot, and return whether it is on disk."""
        self.save_now()
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join()
        return self._newest is None or self._newest.env_steps == self._saved_steps

    def _work(self) -> None:
        failed: dict[str, Snapshot] = {}
        closing = False
        while not closing:
            with self._changed:
                timeout = _RETRY_SECONDS if failed else None
                self._changed.wait_for(lambda: self._pending or self._closing, timeout)
                jobs, self._pending, closing = failed | self._pending, {}, self._closing
            failed = {}
            for kind in sorted(jobs, key=lambda kind: kind != "latest"):
                try:
                    self._write(kind, jobs[kind])
                except OSError as error:
                    then = "Giving up" if closing else "Trying again soon"
                    log.warning(
                        "Cannot save to %s: %s. The earlier checkpoints are kept. %s.",
                        *(self._folder, error.strerror, then),
                    )
                    failed[kind] = jobs[kind]

    def _write(self, kind: str, snapshot: Snapshot) -> None:
        run = Path(self._run)
        self._folder = policy_folder(run, self._policy)
        path, outdated = self._folder / file_name(snapshot), []
        if kind == "milestone":
            path = self._folder / MILESTONES / path.name
            log.info("Saving a milestone %s", path)
        elif kind == "best":
            metric = self._settings.save_best_metric
            path, outdated = (
                self._folder / file_name(snapshot, metric),
                listed(self._folder, "best"),
            )
            log.info("Saving new best policy, %s=%.3f!", metric, snapshot.new_best)
        elif snapshot.env_steps == self._saved_steps and path.exists():
            return
        else:
            self._saved_steps = -1
            others = [p for p in listed(self._folder, "checkpoint") if p != path]
            outdated = others[::-1][self._settings.keep_checkpoints - 1 :]
            log.info("Saving %s...", path)
        make_inside(run, path.parent)
        write_atomically(path, snapshot.data)
        if kind == "latest":
            self._saved_steps = snapshot.env_steps
        for old in set(outdated) - {path}:
            old.unlink(missing_ok=True)
        self._on_saved(SavedCheckpoint(self._policy, kind, path, snapshot))
