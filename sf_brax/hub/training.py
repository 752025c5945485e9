"""Uploads a run while it trains, from a thread that nothing waits for until the end."""

import contextlib
import logging
import math
import shlex
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from sf_brax import extras
from sf_brax.config import env_names
from sf_brax.config.settings import Config
from sf_brax.hub.card import Result, can_film, model_card
from sf_brax.hub.child import Abandoned, Child, Failed, never
from sf_brax.hub.download import fetch, with_experiment
from sf_brax.hub.place import MAX_CONFIG_BYTES, VIDEO, furthest, local_files, upload_place
from sf_brax.hub.repository import Listing, Repository
from sf_brax.runs import config_file
from sf_brax.runs.folders import RunFolder
from sf_brax.runs.listener import Listener, SavedCheckpoint

__all__ = ["fetch", "uploader", "with_experiment"]
log = logging.getLogger(__name__)
_MAX_FAILURES = 3
_HURRIED_SECONDS = 1.8
_SHOWCASE_SECONDS = 600.0


def _whereabouts(config: Config) -> str:
    flags = {"train_dir": config.run.train_dir, "experiment": config.run.experiment}
    command = shlex.join(f"--{name}={value}" for name, value in flags.items())
    return (
        f"The checkpoints stay in {config.folder}. To upload them later, run: python -m "
        f"sf_brax.enjoy {command} --push_to_hub"
    )


class Uploader(Listener):
    def __init__(self, config: Config, repository: Repository, films: bool, run: RunFolder) -> None:
        self._run = run
        self._config, self._repository, self._films = config, repository, films
        self._changed = threading.Condition()
        self._unsent = self._closing = self._is_off = False
        self._failures = 0  # in a row
        self._hurried: Callable[[], bool] = never
        self._deadline = math.inf
        self._thread = threading.Thread(target=self._work, daemon=True)
        repository.give_up = self._out_of_time

    def begin(self) -> None:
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
                self._changed.wait_for(lambda: self._closing, self._config.hub.hf_upload_every_sec)

    def _upload(self, card: str | None = None, video: Path | None = None) -> bool:
        self._unsent = False
        try:
            self._repository.upload(Path(self._run), card, video)
        except (Failed, OSError) as cause:
            self._unsent, self._failures = True, self._failures + 1
            place, rest = self._repository.place, _whereabouts(self._config)
            if self._closing and isinstance(cause, Abandoned):
                self._is_off = True
                log.warning("The last upload to %s is incomplete. %s %s", place, cause, rest)
            elif self._failures >= _MAX_FAILURES:
                self._is_off = True
                log.warning(
                    "Uploads to %s are off, after %d failures in a row. %s %s",
                    *(place, self._failures, cause, rest),
                )
            else:
                log.info("An upload to %s failed, and will be tried again. %s", place, cause)
            return False
        self._failures = 0
        return True

    def _insist(self, card: str | None = None, video: Path | None = None) -> None:
        while not (self._is_off or self._upload(card, video)):
            pass

    def _showcase(self) -> tuple[Result | None, Path | None]:
        config, result = self._config, None
        run = Path(self._run)
        location = {"train_dir": str(run.parent), "experiment": run.name}
        limits = _SHOWCASE_SECONDS, self._hurried
        log.info("Playing the policy for its model card and video...")
        try:
            with contextlib.closing(Child("sf_brax.replay.showcase")) as child:
                returns, best = child.call(
                    "score", [location, config.population.num_policies], *limits
                )
                result = Result(returns, best, deterministic=True)
                if self._films:
                    child.call("film", [location, best], *limits)
                    return result, run / VIDEO
        except Failed as cause:
            log.warning("The upload has no video. %s", cause)
        return result, None

    def close(self, hurried: Callable[[], bool]) -> None:
        """The checkpoints go first, so that they are safe while the video is made."""
        with self._changed:
            self._hurried, self._closing = hurried, True
            self._changed.notify()
        with contextlib.closing(self._repository):
            self._thread.join()
            if (frames := furthest(local_files(Path(self._run)))) < 0:
                return
            if self._unsent and not hurried():
                self._insist()
            result, video = (None, None) if self._is_off or hurried() else self._showcase()
            card = model_card(self._config, self._repository.place, frames, result, video)
            self._insist(card, video)


def _is_another_run(config: Config, repository: Repository, listing: Listing) -> bool:
    """A run may have been resumed with a new seed, or downloaded under a new name."""
    if listing.sizes.get(config_file.NAME, math.inf) > MAX_CONFIG_BYTES:
        return True
    with tempfile.TemporaryDirectory(prefix="sf_brax_") as folder:
        (path,) = repository.download(listing, [config_file.NAME], Path(folder)).values()
        try:
            theirs = config_file.read_object(path) or {}
        except ValueError:
            return True
    is_kin = any(theirs.get(name) == getattr(config.run, name) for name in ("seed", "experiment"))
    return not (is_kin and env_names.may_be_same(str(theirs.get("env")), config.env.env))


def _check(config: Config, repository: Repository) -> None:
    listing = repository.check()
    if config.run.restart_behavior != "resume" or (there := furthest(listing.sizes)) < 0:
        return
    if there > furthest(local_files(config.folder)):
        raise Failed(
            f"It holds a run that is further on, at {there:,} frames. Go on from that with "
            f"--load_from_hub={repository.place}, or choose another --hf_folder."
        )
    if _is_another_run(config, repository, listing):
        raise Failed("It holds another run. Choose another --hf_repository or --hf_folder.")


def uploader(
    config: Config, stopping: Callable[[], bool] = never, run: RunFolder | None = None
) -> Listener | None:
    """Checks the credentials. If they fail, the log says why, and training goes on without."""
    if not (place := upload_place(config.hub)):
        return None
    extras.require("hub", "Uploading to the Hub")
    repository = Repository(place, stopping)
    try:
        _check(config, repository)
    except Failed as cause:
        repository.close()
        log.warning("Uploads to %s are off. %s %s", place, cause, _whereabouts(config))
        return None
    return Uploader(config, repository, can_film(), run or config.folder)
