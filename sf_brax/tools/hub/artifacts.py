"""The card, the video and the bundle that show a run on the Hub, and whose they are.

Each is replaced or deleted only if a digest proves that it is ours and unedited. A card ends with
its own SHA-256 and its video's, and a bundle lists those of its files.
"""

import hashlib
import json
import logging
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sf_brax.tools.hub.place import BUNDLE, CARD

log = logging.getLogger(__name__)
Card = Callable[[str | None, str | None], str]  # gets the names of the video and of the bundle
Read = Callable[[Sequence[str]], Mapping[str, bytes]]  # downloads files, by name

# The second of each pair serves where the first is the user's.
_CARDS = CARD, "sf_brax_card.md"
_VIDEO_STEMS = "replay", "sf_brax_replay"  # the Hub shows `replay.mp4` on a model's page
_BUNDLES = BUNDLE, "sf_brax_bundle"
_INDEX = ".files.json"
_MAX_TEXT_BYTES = 1_000_000
_SEAL = re.compile(rb"<!-- sf_brax card sha256: ([0-9a-f]{64}) -->\n\Z")
_VIDEO_SEAL = re.compile(rb"<!-- sf_brax video sha256: ([0-9a-f]{64}) -->")


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _sealed(card: str, video_digest: str | None) -> str:
    card += f"\n<!-- sf_brax video sha256: {video_digest} -->\n" if video_digest else "\n"
    return f"{card}<!-- sf_brax card sha256: {sha256(card.encode())} -->\n"


def _is_unedited(card: bytes) -> bool:
    seal = _SEAL.search(card)
    return bool(seal and seal[1].decode() == sha256(card[: seal.start()]))


def _listed(index: bytes, folder: str) -> dict[str, str]:
    try:
        return {f"{folder}/{name}": x for name, x in json.loads(index)["files"].items()}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return {}


@dataclass(frozen=True)
class Artifacts:
    """The artifacts in a run's folder on the Hub that are provably ours."""

    cards: list[str]
    videos: dict[str, str]  # SHA-256 by name
    bundles: dict[str, list[str]]  # the files by their folder

    @classmethod
    def find(cls, sizes: Mapping[str, int], known: Mapping[str, str], read: Read) -> "Artifacts":
        """`known` has the SHA-256 of the large files, which then need no download."""

        def digests(names: Collection[str]) -> dict[str, str]:
            there = [name for name in names if name in sizes]
            small = read([name for name in there if name not in known])
            return {name: known.get(name) or sha256(small[name]) for name in there}

        indices = {folder: f"{folder}/{_INDEX}" for folder in _BUNDLES}
        wanted = [name for name in (*_CARDS, *indices.values()) if name in sizes]
        texts = read([name for name in wanted if sizes[name] <= _MAX_TEXT_BYTES])
        cards = {name: texts[name] for name in _CARDS if name in texts}
        filmed = {x.decode() for card in cards.values() for x in _VIDEO_SEAL.findall(card)}
        names = [stem + suffix for stem in _VIDEO_STEMS for suffix in (".mp4", ".gif")]
        videos = {name: x for name, x in digests(names if filmed else ()).items() if x in filmed}
        bundles = {}
        for folder, index in indices.items():
            listed = _listed(texts.get(index, b""), folder)
            found = digests(listed)
            if listed and found.items() <= listed.items():
                bundles[folder] = [*found, index]
        return cls([name for name, card in cards.items() if _is_unedited(card)], videos, bundles)

    @property
    def names(self) -> set[str]:
        bundled = (name for names in self.bundles.values() for name in names)
        return {*self.cards, *self.videos, *bundled}


@dataclass
class Changes:
    """An upload adds `files` and `texts`, and deletes `stale`. All go by their names on the Hub."""

    files: dict[str, Path] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    stale: set[str] = field(default_factory=set)


def _first_free(what: str, names: Sequence[str], is_free: Callable[[str], bool]) -> str | None:
    name = next(filter(is_free, names), None)
    if name is None:
        log.warning("The upload has no %s, since %s are not ours.", what, " and ".join(names))
    elif name != names[0]:
        log.info("%s is not ours to replace, so the %s goes up as %s.", names[0], what, name)
    return name


def changes(
    ours: Artifacts,
    remote: Collection[str],
    is_outdated: bool,
    card: Card | None,
    video: Path | None,
    bundle: Path | None,
) -> Changes:
    """Plan an upload's artifacts. If `is_outdated`, ours show other checkpoints, and go."""
    theirs, result = set(remote) - ours.names, Changes()

    def is_free(name: str) -> bool:
        return name not in theirs

    videos = {} if is_outdated or video else dict(ours.videos)
    bundles = {} if is_outdated or bundle else dict(ours.bundles)
    if video:
        names = [stem + video.suffix.lower() for stem in _VIDEO_STEMS]
        if name := _first_free("video", names, is_free):
            result.files[name], videos[name] = video, sha256(video.read_bytes())
    if bundle:
        paths = {x.relative_to(bundle).as_posix(): x for x in bundle.rglob("*") if x.is_file()}

        def has_room(folder: str) -> bool:
            if folder in ours.bundles:  # the user may have added files to it
                return all(is_free(f"{folder}/{name}") for name in paths)
            return not any(f"{name}/".startswith(f"{folder}/") for name in theirs)

        if folder := _first_free("bundle", _BUNDLES, has_room):
            result.files |= {f"{folder}/{name}": path for name, path in paths.items()}
            bundles[folder] = []
    if card and (name := _first_free("model card", _CARDS, is_free)):
        shown = min(videos, default=None)
        text = card(shown, min(bundles, default=None))
        result.texts[name] = _sealed(text, videos[shown] if shown else None)
    kept = {*result.files, *result.texts, *videos, *(x for xs in bundles.values() for x in xs)}
    result.stale = ours.names - kept - set(() if card or is_outdated else ours.cards)
    return result
