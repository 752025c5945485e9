"""A run's record of its task. Each checkpoint describes it, and `robots/` has the scenes."""

import json
import logging
import re
from pathlib import Path
from typing import Any

from sf_brax.config.task_record import TaskRecord, scene_digest
from sf_brax.envs.registry import source_of
from sf_brax.files import write_atomically
from sf_brax.runs.checkpoint_files import Found
from sf_brax.runs.formats import TASK_KEY

log = logging.getLogger(__name__)
FOLDER = "robots"


def _path(run: Path, digest: str) -> Path:
    return run / FOLDER / f"{digest}.npz"


def keep(run: Path, record: TaskRecord | None) -> None:
    """Store the record's scene, before any checkpoint that names it."""
    if record and _scene(run, record.digest) != record.scene:
        (run / FOLDER).mkdir(exist_ok=True)
        write_atomically(_path(run, record.digest), record.scene)


def _scene(run: Path, digest: str) -> bytes:
    """Read a scene. It is empty if the file is damaged, or not there, as in a download."""
    if not (re.fullmatch(r"[0-9a-f]{16}", digest) and (path := _path(run, digest)).is_file()):
        return b""
    if scene_digest(data := path.read_bytes()) == digest:
        return data
    log.warning("%s is damaged, so the robot is read from your files.", path)
    return b""


def recorded(found: Found, env: str) -> TaskRecord | None:
    """Return the task that a checkpoint was trained on. It is `None` for an env that is no task."""
    own = found.contents.own
    if TASK_KEY not in own:  # it is older than these records
        return TaskRecord(has_first_rules=True) if source_of(env).is_users_code else None
    if own[TASK_KEY] is None:
        return None
    record = TaskRecord.from_plain(own[TASK_KEY])
    scenes = (_scene(run, record.digest) for run in found.path.absolute().parents[1:3])
    return record.with_changes(scene=next(filter(None, scenes), b""))


def kwargs_of(record: TaskRecord | None, saved: str) -> dict[str, Any]:
    """Return a checkpoint's kwargs. A download's are only those of its config."""
    return dict(record.kwargs if record and record.scene else json.loads(saved))


def to_bytes(record: TaskRecord | None) -> bytes:
    """Serialise the record for another rank, which reads no file."""
    return json.dumps(record.as_plain()).encode() + b"\n" + record.scene if record else b""


def from_bytes(data: bytes) -> TaskRecord | None:
    line, _, scene = data.partition(b"\n")
    return TaskRecord.from_plain(json.loads(line), scene) if data else None
