"""This module finds the clips' files, reads each by its format, and gives it its rate."""

import contextlib
import csv
import dataclasses
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from sf_brax.clips.arrays import Archive, takes_in
from sf_brax.clips.pickles import read_pickle
from sf_brax.clips.settings import FASTEST, SLOWEST, ClipSettings
from sf_brax.clips.take import BadClip, Take, check_length
from sf_brax.clips.text import lines_of, read_csv
from sf_brax.errors import UsageError, first_few, suggestion

MAX_BYTES = 2 << 30  # of one file, unpacked
_CSV, _NPZ, _PICKLES = ".csv", ".npz", (".pkl", ".pickle")
_SUFFIXES = (_CSV, _NPZ, *_PICKLES)
_SPARE_LINES = 100  # of a CSV file, which may be no frames
_EXAMPLE = """--env_kwargs '{"motion.file": "dance.csv", "motion.fps": 60}'"""


@contextlib.contextmanager
def blaming(name: str) -> Iterator[None]:
    """Begin the text of a `BadClip` with the clip's name."""
    try:
        yield
    except BadClip as fault:
        raise UsageError(f"The clip {name} {fault}") from None


def paths_of(file: str) -> list[Path]:
    """Return the clips in a folder, or else the path itself, whether or not it exists."""
    path = Path(file).expanduser().absolute()
    inside = sorted(path.iterdir()) if path.is_dir() else []
    shown = [x for x in inside if not x.name.startswith((".", "~$")) and not x.is_dir()]
    return [x for x in shown if x.suffix.lower() in _SUFFIXES] or [path]


def _check_path(path: Path) -> None:
    kinds = f"{', '.join(_SUFFIXES[:-1])} or {_SUFFIXES[-1]}"
    if path.is_dir():
        raise UsageError(f"The folder {path} has no {kinds} file. Its subfolders are not read.")
    if not path.is_file():
        near = suggestion(path.name, [x.name for x in path.parent.glob("*")])
        raise UsageError(
            f"The clip {path} does not exist.{near} Name a file or a folder: {_EXAMPLE}"
        )
    if path.suffix.lower() not in _SUFFIXES:
        raise UsageError(f"The clip {path} is no {kinds} file. See docs/clips.md for the formats.")


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise BadClip(f"is larger than the {MAX_BYTES >> 30} GB of a clip's file. Cut it.")


def _read(path: Path, rate: float | None, seconds_before: float) -> list[Take]:
    _check_size(path.stat().st_size)
    with path.open("rb") as file:
        if file.read(64).startswith(b"version https://git-lfs"):
            raise BadClip("is only a pointer of Git LFS. Run `git lfs pull` in its repository.")
        file.seek(0)
        if path.suffix.lower() in _PICKLES:
            return takes_in(read_pickle(file))
        if path.suffix.lower() == _NPZ:
            archive = zipfile.ZipFile(file)
            _check_size(sum(x.file_size for x in archive.infolist()))
            return takes_in(Archive(archive))
        lines = lines_of(file.read())
    check_length(seconds_before + (len(lines) - _SPARE_LINES) / (rate or FASTEST))
    return [read_csv(lines)]


def _takes(path: Path, rate: float | None, seconds_before: float) -> list[Take]:
    try:
        takes = _read(path, rate, seconds_before)
    except BadClip:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error, csv.Error) as error:
        raise BadClip(f"cannot be read ({error}). Copy or export it again.") from None
    fps = takes[0].fps or rate
    if fps is None:
        usual = "The run's is 1 / control.seconds, which is usually 50" * takes[0].is_ours
        raise BadClip(
            'does not state its rate. Give it as motion.fps, such as 60, or {"walk*": 30, "*": 60} '
            f"for a folder. {usual or 'Files from LAFAN1 have 30, and those from Unitree 60'}."
        )
    if not SLOWEST <= fps <= FASTEST:
        raise BadClip(f"states {fps:g} frames a second, not {SLOWEST} to {FASTEST}. Correct it.")
    return [dataclasses.replace(x, fps=fps) for x in takes]


def read_takes(settings: ClipSettings, changes: list[str]) -> dict[str, Take]:
    """Return the takes by name, each with its rate."""
    if not settings.file:
        raise UsageError(f"Name a clip, or a folder of clips, to imitate: {_EXAMPLE}")
    paths, takes, seconds, overruled = paths_of(settings.file), {}, 0.0, []
    stems = [x.stem for x in paths]
    for path in paths:
        _check_path(path)
        name, rate = path.name if stems.count(path.stem) > 1 else path.stem, settings.rate_of(path)
        with blaming(path.name):
            for take in _takes(path, rate, seconds):
                takes[name + take.part] = take
                seconds += (len(take.angles) - 1) / take.fps
            check_length(seconds)
        if rate not in (None, take.fps):
            overruled.append(f"{name} ({take.fps:g} Hz)")
    if overruled:
        changes.append(f"A file's own rate counts, and not motion.fps: {first_few(overruled)}")
    return takes
