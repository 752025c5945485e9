"""A run's folder on the Hub. Every call has a time limit, and raises `Failed`."""

import contextlib
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from sf_brax.hub.child import Child, never
from sf_brax.hub.place import (
    CARD,
    Place,
    furthest,
    is_events,
    is_milestone,
    local_files,
    travels,
)
from sf_brax.runs import config_file

log = logging.getLogger(__name__)
_QUESTION_SECONDS, _TRANSFER_SECONDS = 20.0, 60.0
_SLOWEST_BYTES_PER_SECOND = 100_000


def video_name(video: Path) -> str:
    """The Hub shows `replay.mp4` on a model's page."""
    return f"replay{video.suffix.lower()}"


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


class Repository:
    def __init__(self, place: Place, give_up: Callable[[], bool] = never) -> None:
        self.place, self.give_up = place, give_up
        self._child = Child("sf_brax.hub.client")
        self._sent: dict[str, int] = {}  # when each file that was uploaded had been written

    def _call(self, name: str, *args: Any, size: int | None = None) -> Any:
        seconds = _QUESTION_SECONDS
        if size is not None:
            seconds = _TRANSFER_SECONDS + size / _SLOWEST_BYTES_PER_SECOND
        return self._child.call(name, [self.place.repository, *args], seconds, self.give_up)

    def look(self) -> Listing:
        found, prefix = self._call("look"), self.place.path("")
        sizes = {k[len(prefix) :]: v for k, v in found["sizes"].items() if k.startswith(prefix)}
        url = f"{found['url']}/tree/main/{quote(self.place.folder)}" if prefix else found["url"]
        return Listing(found["revision"], found["private"], url, sizes)

    def check(self) -> Listing:
        """Makes sure that the repository can be written. A new one is private."""
        user, listing = self._call("check"), self.look()
        kind = "private" if listing.private else "public"
        log.info(
            "Logged in to the Hub as %s. %s is %s, and can be written.", user, self.place, kind
        )
        return listing

    def upload(self, run: Path, card: str | None = None, video: Path | None = None) -> None:
        """One commit, with the config and the kept checkpoints. With a card go the summaries."""
        listing, local = self.look(), local_files(run)
        paths = {n: run / n for n in (config_file.NAME, *local) if card or not is_events(n)}
        paths |= {video_name(video): video} if video else {}
        times, size = {}, 0
        for name, path in paths.items():
            with contextlib.suppress(FileNotFoundError):
                stat = path.stat()
                if name not in listing.sizes or self._sent.get(name) != stat.st_mtime_ns:
                    times[name], size = stat.st_mtime_ns, size + stat.st_size
        if furthest(listing.sizes) > furthest(local):
            log.warning("Replacing a run that is further on. It stays in the repository's history.")
        stale = [self.place.path(name) for name in _outdated(listing.sizes, local)]
        files = {self.place.path(name): str(paths[name].absolute()) for name in times}
        texts = {self.place.path(CARD): card} if card else {}
        message = f"{self.place.folder or 'Checkpoint'} at {furthest(local):,} frames"
        if files or texts:
            self._call("commit", files, texts, stale, message, size=size)
        self._sent |= times
        what = "run" if card else "checkpoints"
        log.info("Uploaded the %s at %d frames to %s", what, furthest(local), listing.url)

    def download(self, listing: Listing, names: Sequence[str], folder: Path) -> dict[str, Path]:
        wanted, size = [self.place.path(n) for n in names], sum(listing.sizes[n] for n in names)
        paths = self._call("download", listing.revision, wanted, str(folder), size=size)
        return dict(zip(names, map(Path, paths), strict=True))

    def close(self) -> None:
        self._child.close()
