"""A run's folder on the Hub. Every call has a time limit, and raises `Failed`."""

import contextlib
import functools
import logging
import math
import random
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from sf_brax.errors import Abandoned, Failed
from sf_brax.processes.service import Service, never
from sf_brax.runs import config_file
from sf_brax.runs.recognise import is_a_runs_config
from sf_brax.tools.hub import artifacts
from sf_brax.tools.hub.artifacts import Artifacts, Card
from sf_brax.tools.hub.place import (
    MAX_CONFIG_BYTES,
    Place,
    furthest,
    is_checkpoint,
    is_events,
    is_milestone,
    local_files,
    travels,
)
from sf_brax.tools.hub.rate_limits import LONGEST_WAIT

log = logging.getLogger(__name__)
_QUESTION_SECONDS, _TRANSFER_SECONDS = 20.0, 60.0
_SLOWEST_BYTES_PER_SECOND = 100_000
_POLL_SECONDS = 0.05
PATIENCE = 1.25 * LONGEST_WAIT


def _outdated(remote: Collection[str], local: Collection[str]) -> Iterator[str]:
    """Milestones and summaries are for ever, unless they reach beyond the run that is here."""
    frames, replaces = furthest(local), furthest(remote) > furthest(local)
    for name in set(remote).difference(local):
        if is_milestone(name):
            if furthest([name]) > frames:
                yield name
        elif travels(name) and (replaces or not is_events(name)):
            yield name


@dataclass(frozen=True)
class Listing:
    revision: str
    private: bool
    url: str
    sizes: dict[str, int]  # by name, from the run's folder
    digests: dict[str, str]  # the SHA-256 of those in large file storage, as checkpoints are


def _has_checkpoints(listing: Listing, run: Path, local: Collection[str]) -> bool:
    """Tell whether the Hub has this run's kept checkpoints already, byte for byte."""
    here, there = (
        {name for name in names if is_checkpoint(name) and not is_milestone(name)}
        for names in (local, listing.sizes)
    )
    try:
        return here == there and all(
            listing.digests.get(name) == artifacts.sha256((run / name).read_bytes())
            for name in here
        )
    except FileNotFoundError:  # training has moved on
        return False


class Repository:
    def __init__(
        self, place: Place, give_up: Callable[[], bool] = never, patient: bool = True
    ) -> None:
        """A `patient` repository waits until rate limits are over, for about an hour in all."""
        self.place, self.give_up = place, give_up
        self.patience = PATIENCE if patient else 0.0  # seconds that are left
        self.is_replacing = False  # the next upload takes the place of a run that was overwritten
        self._limit_ends, self._limit = 0.0, ""
        self._client = Service("sf_brax.tools.hub.client")
        self._sent: dict[str, int] = {}  # when each file that was uploaded had been written

    def seconds_limited(self) -> float:
        return max(self._limit_ends - time.monotonic(), 0.0)

    def _wait_for_limit(self) -> None:
        if not (seconds := self.seconds_limited()):
            return
        if seconds > self.patience:
            raise Failed(self._limit, passing=True, wait=seconds)
        self.patience -= seconds
        log.info("%s Waiting %.0f s, as it asks. Ctrl-C gives up.", self._limit, seconds)
        while self.seconds_limited():
            if self.give_up():
                raise Abandoned("The run is stopping.", passing=True)
            time.sleep(_POLL_SECONDS)

    def _call(self, name: str, *args: Any, size: int | None = None) -> Any:
        seconds = _QUESTION_SECONDS
        if size is not None:
            seconds = _TRANSFER_SECONDS + size / _SLOWEST_BYTES_PER_SECOND
        while True:
            self._wait_for_limit()
            try:
                return self._client.call(
                    name, self.place.repository, *args, seconds=seconds, give_up=self.give_up
                )
            except Failed as cause:
                if cause.wait is None:
                    raise
                # The runs of a sweep must not all come back at one instant.
                wait = max(cause.wait, 1.0) * random.uniform(1.0, 1.1)
                self._limit_ends, self._limit = time.monotonic() + wait, str(cause)

    def look(self) -> Listing:
        found, prefix = self._call("look"), self.place.path("")
        sizes, digests = (
            {k[len(prefix) :]: v for k, v in found[key].items() if k.startswith(prefix)}
            for key in ("sizes", "digests")
        )
        url = f"{found['url']}/tree/main/{quote(self.place.folder)}" if prefix else found["url"]
        return Listing(found["revision"], found["private"], url, sizes, digests)

    def _read(self, listing: Listing, names: Sequence[str]) -> dict[str, bytes]:
        if not names:
            return {}
        with tempfile.TemporaryDirectory(prefix="sf_brax_") as folder:
            paths = self.download(listing, names, Path(folder))
            return {name: path.read_bytes() for name, path in paths.items()}

    def stored_config(self, listing: Listing) -> dict[str, Any]:
        """Return the Hub's `config.json`, which is empty if there is none that can be read."""
        if listing.sizes.get(config_file.NAME, math.inf) > MAX_CONFIG_BYTES:
            return {}
        with tempfile.TemporaryDirectory(prefix="sf_brax_") as folder:
            (path,) = self.download(listing, [config_file.NAME], Path(folder)).values()
            try:
                return config_file.read_object(path) or {}
            except ValueError:
                return {}

    def check(self) -> Listing:
        """Make sure that the repository can be written. A new one is private."""
        is_alone = not self.place.folder  # many runs may not all ask whose the token is
        user, listing = self._call("check", is_alone), self.look()
        only_config = config_file.NAME in listing.sizes and furthest(listing.sizes) < 0
        if only_config and not is_a_runs_config(self.stored_config(listing)):
            raise Failed(
                f"Its {config_file.NAME} is not a run's, and would be replaced. Choose another "
                "--hf_repository or --hf_folder."
            )
        who, kind = f" as {user}" if user else "", "private" if listing.private else "public"
        log.info("Logged in to the Hub%s. %s is %s, and can be written.", who, self.place, kind)
        return listing

    def upload(
        self,
        run: Path,
        card: Card | None = None,
        video: Path | None = None,
        bundle: Path | None = None,
    ) -> None:
        """Upload the config and kept checkpoints in one commit, and with a card the summaries."""
        listing, local = self.look(), local_files(run)
        paths = {n: run / n for n in (config_file.NAME, *local) if card or not is_events(n)}
        read = functools.partial(self._read, listing)
        ours = Artifacts.find(listing.sizes, listing.digests, read)
        is_outdated = bool(ours.names) and not _has_checkpoints(listing, run, local)
        shown = artifacts.changes(ours, listing.sizes, is_outdated, card, video, bundle)
        paths |= shown.files
        times, size = {}, 0
        for name, path in paths.items():
            with contextlib.suppress(FileNotFoundError):
                stat = path.stat()
                if name not in listing.sizes or self._sent.get(name) != stat.st_mtime_ns:
                    times[name], size = stat.st_mtime_ns, size + stat.st_size
        if furthest(listing.sizes) > furthest(local):
            log.warning("Replacing a run that is further on. It stays in the repository's history.")
        outdated = shown.stale.union(_outdated(listing.sizes, local))
        if self.is_replacing:
            outdated.update(name for name in listing.sizes if travels(name) and name not in paths)
        stale = [self.place.path(name) for name in sorted(outdated)]
        files = {self.place.path(name): str(paths[name].absolute()) for name in times}
        texts = {self.place.path(name): text for name, text in shown.texts.items()}
        message = f"{self.place.folder or 'Checkpoint'} at {furthest(local):,} frames"
        if files or texts:
            self._call("commit", files, texts, stale, message, size=size)
        self._sent |= times
        self.is_replacing = False
        what = "run" if card else "checkpoints"
        log.info("Uploaded the %s at %d frames to %s", what, furthest(local), listing.url)

    def download(self, listing: Listing, names: Sequence[str], folder: Path) -> dict[str, Path]:
        wanted, size = [self.place.path(n) for n in names], sum(listing.sizes[n] for n in names)
        paths = self._call("download", listing.revision, wanted, str(folder), size=size)
        return dict(zip(names, map(Path, paths), strict=True))

    def close(self) -> None:
        self._client.close()
