"""The search for runs on disk: the one that a path names, the latest, or those of a sweep."""

import collections
import contextlib
import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from sf_brax.errors import UsageError, suggestion

_PART_OF_A_RUN = re.compile(r"\.summary|checkpoint_p\d+|sf_log\.txt|.*tfevents.*|model_\d+\.pt")
_INSIDE_A_RUN = re.compile(r"\.summary|checkpoint_p\d+")
_SET_ASIDE = re.compile(r".*_old\d{4}")
_WRITTEN = ("*", ".summary/*/*", "checkpoint_p*/*")
_MAX_FOLDERS = 20_000


def runs_under(root: Path) -> list[Path]:
    """List the runs at or under `root`, except those that a restart moved to NAME_old0001."""
    found, seen, waiting = [], set(), collections.deque([root])
    while waiting:
        folder = waiting.popleft()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        if len(seen) > _MAX_FOLDERS:
            raise UsageError(f"{root} has over {_MAX_FOLDERS:,} folders. Name a narrower one.")
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            if folder == root:
                raise UsageError(f"Cannot read {root}: {error.strerror}.") from None
            continue
        if any(_PART_OF_A_RUN.fullmatch(entry.name) for entry in entries):
            found.append(folder)
            continue
        waiting.extend(
            Path(entry)
            for entry in entries
            if os.path.isdir(entry) and not _SET_ASIDE.fullmatch(entry.name)
        )
    return sorted(found)


def _some_runs_under(root: Path, fix: str) -> list[Path]:
    if not os.path.isdir(root):
        neighbours = glob.glob("*", root_dir=root.parent)
        hint = suggestion(root.name, neighbours, f"{root.parent}/")
        raise UsageError(f"There is no folder {root}.{hint} {fix}")
    if not (runs := runs_under(root)):
        raise UsageError(f"There are no event files or checkpoints in {root}. {fix}")
    return runs


def named(path: Path, train_dir: Path) -> tuple[Path, list[Path]]:
    """Return the folder that `path` stands for, and its runs. A run's part stands for the run."""
    if not os.path.exists(path) and os.path.exists(train_dir / path):
        path = train_dir / path
    path = Path(os.path.abspath(path))
    if os.path.isfile(path):
        if not (_PART_OF_A_RUN.fullmatch(path.name) or path.suffix in (".pth", ".json")):
            raise UsageError(f"{path} is not a part of a run. Name a run's or a sweep's folder.")
        path = path.parent
    for folder in (path, *path.parents[:1]):
        if _INSIDE_A_RUN.fullmatch(folder.name) and os.path.isdir(path):
            path = folder.parent
    return path, _some_runs_under(path, "Name a run's or a sweep's folder.")


def last_written(run: Path) -> float:
    """Return when training last wrote a file. A report saved into the run does not count."""
    times = [0.0]
    for pattern in _WRITTEN:
        for path in run.glob(pattern):
            with contextlib.suppress(OSError):  # a live run deletes checkpoints
                if pattern != "*" or _PART_OF_A_RUN.fullmatch(path.name):
                    times.append(path.stat().st_mtime)
    return max(times)


def latest(train_dir: Path, experiment: str) -> Path:
    """With an experiment, only the runs at or under a folder of that name count."""
    train_dir = Path(os.path.abspath(train_dir))
    if experiment and os.path.isdir(train_dir / experiment):
        return max(
            _some_runs_under(train_dir / experiment, "Check --experiment."), key=last_written
        )
    names = {
        run: run.relative_to(train_dir).parts
        for run in _some_runs_under(train_dir, "Check --train_dir, or train first.")
    }
    if runs := [run for run, parts in names.items() if not experiment or experiment in parts]:
        return max(runs, key=last_written)
    hint = suggestion(experiment, set().union(*names.values()), "--experiment=")
    raise UsageError(f"{train_dir} has no experiment {experiment!r}.{hint} Check --train_dir.")


def short_labels(folders: Sequence[Path]) -> list[str]:
    """Label several folders by their paths, without the start and the end that all share."""
    parts = [folder.parts for folder in folders]
    for end in (0, -1):
        while all(len(each) > 1 and each[end] == parts[0][end] for each in parts):
            parts = [each[1:] if end == 0 else each[:-1] for each in parts]
    names = [each[-1] for each in parts]
    return names if len(set(names)) == len(names) else ["/".join(each) for each in parts]
