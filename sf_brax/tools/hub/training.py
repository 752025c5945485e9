"""The uploader sends a run while it trains, from a thread that is awaited only at the end."""

import contextlib
import functools
import logging
import math
import shlex
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sf_brax import extras
from sf_brax.config.settings import Config
from sf_brax.envs import names as env_names
from sf_brax.errors import Abandoned, Failed
from sf_brax.processes.service import Service, never
from sf_brax.runs import config_file
from sf_brax.runs.folders import RunFolder
from sf_brax.runs.listener import Listener, SavedCheckpoint
from sf_brax.tools.hub.artifacts import Card
from sf_brax.tools.hub.card import CardSettings, Score, can_film, model_card
from sf_brax.tools.hub.place import BUNDLE, VIDEO, furthest, local_files, upload_place
from sf_brax.tools.hub.repository import PATIENCE, Repository

log = logging.getLogger(__name__)
_MAX_FAILURES = 3
_HURRIED_SECONDS = 1.8
_SHOWCASE_SECONDS = 600.0
_LONGEST_PAUSE, _LAST_PAUSE = 1800.0, 1.0


def _upload_advice(config: Config) -> str:
    flags = {"train_dir": config.run.train_dir, "experiment": config.run.experiment}
    command = shlex.join(f"--{name}={value}" for name, value in flags.items())
    return (
        f"The checkpoints stay in {config.folder}. To upload them later, run: python -m "
        f"sf_brax.enjoy {command} --push_to_hub"
    )


class Uploader(Listener):
    """A listener that uploads. While the run trains, failures that may pass only slow it down."""

    def __init__(self, config: Config, repository: Repository, films: bool, run: RunFolder) -> None:
        self._config, self._repository, self._films, self._run = config, repository, films, run
        self._first_frames = furthest(local_files(config.folder))
        self._overwritten = _overwritten(config)
        self._changed = threading.Condition()
        self._unsent = self._closing = self._is_off = self._is_checked = False
        self._failures = self._hard_failures = 0  # in a row: all, and those that count against it
        self._period = config.hub.hf_upload_every_sec
        self._hurried: Callable[[], bool] = never
        self._deadline = math.inf
        self._bundle: Path | None = None  # once the run is over
        self._thread = threading.Thread(target=self._work, daemon=True)

    def check(self) -> None:
        """Check whether the run may go there, judged by how far on it was when it started."""
        if not self._is_checked:
            _check(self._config, self._repository, self._first_frames, self._overwritten)
            self._is_checked = True

    def begin(self) -> None:
        self._repository.give_up = self._out_of_time
        self._thread.start()

    def checkpoint_saved(self, saved: SavedCheckpoint) -> None:
        with self._changed:
            self._unsent = True
            self._changed.notify()

    def _out_of_time(self) -> bool:
        if self._hurried():
            self._deadline = min(self._deadline, time.monotonic() + _HURRIED_SECONDS)
        return time.monotonic() > self._deadline

    def _work(self) -> None:
        while not self._is_off:
            with self._changed:
                self._changed.wait_for(lambda: self._unsent or self._closing)
                if self._closing:
                    return
            self._upload()
            with self._changed:
                self._changed.wait_for(lambda: self._closing, self._pause())

    def _pause(self) -> float:
        doublings = min(max(self._failures - 1, 0), 32)
        own = min(self._period * 2.0**doublings, _LONGEST_PAUSE)
        return max(own, self._period, self._repository.seconds_limited())

    def _upload(self, card: Card | None = None, video: Path | None = None) -> bool:
        self._unsent, is_last = False, self._closing
        try:
            self.check()
            self._repository.upload(Path(self._run), card, video, self._bundle)
        except (Failed, OSError) as cause:
            self._unsent = True
            self._on_failure(cause if isinstance(cause, Failed) else Failed(f"{cause}."), is_last)
            return False
        self._failures = self._hard_failures = 0
        return True

    def _on_failure(self, cause: Failed, is_last: bool) -> None:
        place, rest = self._repository.place, _upload_advice(self._config)
        self._failures += 1
        self._hard_failures = self._hard_failures + 1 if is_last or not cause.passing else 0
        if cause.wait is not None:  # the runs that share a repository settle on a rate that fits
            self._period = max(self._period, min(2 * self._period, _LONGEST_PAUSE))
        is_hopeless = isinstance(cause, Abandoned) or cause.wait is not None or not self._is_checked
        if not (self._is_checked or cause.passing):
            self._is_off = True
            log.warning("Uploads to %s are off. %s %s", place, cause, rest)
        elif (is_last and is_hopeless) or (self._closing and isinstance(cause, Abandoned)):
            self._is_off = True
            log.warning("The last upload to %s is incomplete. %s %s", place, cause, rest)
        elif self._hard_failures >= _MAX_FAILURES:
            self._is_off = True
            log.warning(
                "Uploads to %s are off, after %d failures in a row. %s %s",
                *(place, self._failures, cause, rest),
            )
        else:
            level = logging.WARNING if self._failures == _MAX_FAILURES else logging.INFO
            log.log(level, "An upload to %s failed, and will be tried again. %s", place, cause)

    def _insist(self, card: Card | None = None, video: Path | None = None) -> None:
        while not (self._is_off or self._upload(card, video)):
            if not (self._is_off or self._hurried()):
                time.sleep(_LAST_PAUSE)

    def _showcase(self, scratch: Path) -> tuple[Score | None, Path | None]:
        config, result = self._config, None
        run = Path(self._run)
        location = {"train_dir": str(run.parent), "experiment": run.name}
        log.info("Playing the policy for its model card and video...")
        try:
            with contextlib.closing(Service("sf_brax.tools.viewing.showcase")) as showcase:
                call = functools.partial(
                    showcase.call, seconds=_SHOWCASE_SECONDS, give_up=self._hurried
                )
                returns, best = call("score", location, config.population.num_policies)
                result = Score(returns, best, deterministic=True)
                try:
                    if config.hub.hf_bundle and call("bundle", location, best, scratch / BUNDLE):
                        self._bundle = scratch / BUNDLE
                except Failed as cause:
                    log.warning("The upload has no bundle. %s", cause)
                if self._films:
                    call("film", location, best)
                    return result, run / VIDEO
        except Failed as cause:
            log.warning("The upload has no video. %s", cause)
        return result, None

    def close(self, hurried: Callable[[], bool]) -> None:
        """The checkpoints go first, so that they are safe while the video is made."""
        with self._changed:
            self._hurried, self._closing = hurried, True
            self._changed.notify()
        with contextlib.closing(self._repository), tempfile.TemporaryDirectory() as scratch:
            self._thread.join()
            self._repository.patience = 0.0 if hurried() else PATIENCE
            if (frames := furthest(local_files(Path(self._run)))) < 0:
                return
            if self._unsent and not hurried():
                self._insist()
            is_brief = self._is_off or hurried()
            score, video = (None, None) if is_brief else self._showcase(Path(scratch))
            about = self._config, self._repository.place, frames, score, CardSettings()
            self._insist(functools.partial(model_card, *about), video)


def _overwritten(config: Config) -> Mapping[str, Any]:
    """Read the settings of the run that this start will delete, while that is still there."""
    if config.run.restart_behavior == "overwrite":
        with contextlib.suppress(ValueError):
            return config_file.read_object(config_file.path_in(config.folder)) or {}
    return {}


def _is_same_run(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
    """A run without an id may have been resumed with a new seed, or downloaded under a new name."""
    if ours.get("run_id") or theirs.get("run_id"):
        return ours.get("run_id") == theirs.get("run_id")
    is_kin = any(name in ours and ours[name] == theirs.get(name) for name in ("seed", "experiment"))
    return is_kin and env_names.may_be_same(str(theirs.get("env")), str(ours.get("env")))


def _check(
    config: Config, repository: Repository, frames: int, overwritten: Mapping[str, Any]
) -> None:
    listing, behavior = repository.check(), config.run.restart_behavior
    if (there := furthest(listing.sizes)) < 0:
        return
    if behavior == "resume" and there > frames:
        raise Failed(
            f"It holds a run that is further on, at {there:,} frames. Go on from that with "
            f"--load_from_hub={repository.place}, or choose another --hf_folder."
        )
    replaceable = config.to_json_values() if behavior == "resume" else overwritten
    if not _is_same_run(replaceable, repository.stored_config(listing)):
        raise Failed("It holds another run. Choose another --hf_repository or --hf_folder.")
    repository.is_replacing = behavior == "overwrite"


def uploader(
    config: Config, stopping: Callable[[], bool] = never, run: RunFolder | None = None
) -> Listener | None:
    """Check the credentials. If they are refused, the log says why, and training goes on."""
    if not (place := upload_place(config.hub)):
        return None
    extras.require("hub", "Uploading to the Hub")
    repository = Repository(place, stopping, patient=False)
    listener = Uploader(config, repository, can_film(), run or config.folder)
    try:
        listener.check()
    except Failed as cause:
        repository.close()
        if stopping() or not cause.passing:
            log.warning("Uploads to %s are off. %s %s", place, cause, _upload_advice(config))
            return None
        log.warning("Cannot reach %s yet, and will try again while training. %s", place, cause)
    return listener
