"""`replay.npz`: the replay buffer as a run left it. Trouble with it never costs the run."""

import json
import logging
import zipfile
from pathlib import Path

import numpy as np

from sf_brax.files import writing_atomically
from sf_brax.runs.checkpoint_files import policy_folder, set_aside
from sf_brax.runs.folders import RunFolder, make_inside
from sf_brax.runs.formats import REPLAY_VERSION
from sf_brax.runs.replay import ENV_FILES, Replay

log = logging.getLogger(__name__)
NAME = "replay.npz"


def save(replay: Replay, run: RunFolder, policy: int) -> None:
    (count,), rows = replay.map()
    if not count:
        return
    try:
        path = policy_folder(Path(run), policy) / NAME
        log.info("Saving the replay buffer's %d frames to %s...", min(count, len(rows)), path)
        make_inside(Path(run), path.parent)
        with writing_atomically(path) as file:
            meaning = json.dumps(replay.meaning)
            np.savez(file, version=REPLAY_VERSION, meaning=meaning, count=count, rows=rows[:count])
    except OSError as error:
        log.warning("Cannot save the replay buffer: %s. A resume refills it.", error.strerror)


def _read(replay: Replay, path: Path, is_edited: bool) -> int:
    """Fill the buffer from the file, and return how many frames it now holds."""
    with np.load(path) as stored:
        if stored["version"] != REPLAY_VERSION:
            raise ValueError(f"its format, version {stored['version']}, needs a newer sf_brax")
        unstated = replay.meaning | ({ENV_FILES: None} if is_edited else {})
        then = unstated | json.loads(str(stored["meaning"]))
        if changed := [name for name, value in replay.meaning.items() if then[name] != value]:
            raise ValueError(f"it was filled with another {' and '.join(changed)}")
        added, saved = int(stored["count"]), stored["rows"]
    if len(saved) != replay.size:  # the newest frames are kept, oldest first
        saved = np.roll(saved, -added, axis=0)[-replay.size :]
        added = len(saved)
    count, rows = replay.map()
    rows[: len(saved)], count[0] = saved, added
    return len(saved)


def load(replay: Replay, run: RunFolder, policy: int, is_edited: bool) -> bool:
    """Tell whether the file loaded. `is_edited` speaks for one that names no files of its env."""
    path = policy_folder(Path(run), policy) / NAME
    try:
        frames = _read(replay, path, is_edited)
    except FileNotFoundError:
        log.warning("There is no %s, so the replay buffer starts empty.", path)
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        log.warning("Cannot use %s: %s. The replay buffer starts empty.", path, error)
    else:
        log.info("Loaded the replay buffer's %d frames from %s", frames, path)
        return True
    return False


def keep_unused(run: RunFolder, policy: int) -> None:
    """Set aside a buffer that was not loaded, so that it is not saved over."""
    if (path := policy_folder(Path(run), policy) / NAME).exists():
        set_aside(path)
