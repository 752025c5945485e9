"""Keeps a user's env's code and models in its run, and notices when they have changed since.

The copies are for the user to read. Nothing runs them, and they never go to the Hub.
"""

import logging
import os
from pathlib import Path

from sf_brax.envs import watched_files
from sf_brax.envs.spec import EnvSpec
from sf_brax.files import write_atomically
from sf_brax.runs import env_record
from sf_brax.runs.env_record import FOLDER, INDEX, Record

log = logging.getLogger(__name__)
MAX_BYTES = 64 << 20  # of the copies that one start adds
_NAMED = 5


def _place_now(name: str, record: Record, entry: str) -> str:
    """If the env has moved, the files around it may have moved with it."""
    moved = os.path.normpath(os.path.join(entry, os.path.relpath(name, record.entry)))
    return moved if os.path.exists(moved) else name


def warn_of_changes(run: Path, spec: EnvSpec) -> None:
    """Against the files that the run was last trained on. It imports none of them."""
    if not (entry := watched_files.entry_file(spec)):
        return
    try:
        records = env_record.read(run)
    except ValueError as error:
        log.warning("Cannot compare the env with %s: %s", run / FOLDER / INDEX, error)
        return
    for last in records[-1:]:
        places = {name: _place_now(name, last, entry) for name in last.files}
        now = dict(watched_files.fingerprint(places.values()))
        changed = [place for name, place in places.items() if now[place] != last.files[name]]
        if changed:
            more = f", and {len(changed) - _NAMED} more" if len(changed) > _NAMED else ""
            log.warning(
                "The env has changed since this run was last trained, so returns may differ: %s%s. "
                "The earlier code and models are in %s.",
                ", ".join(changed[:_NAMED]),
                more,
                run / FOLDER,
            )


def _copy(record: Record, folder: Path) -> None:
    """The smallest first, so that a large mesh does not crowd out the code."""
    room = MAX_BYTES
    for name in sorted(filter(env_record.is_code_or_model, record.files), key=os.path.getsize):
        if (copy := folder / record.copy_of(name)).exists():
            continue
        if (room := room - os.path.getsize(name)) < 0:
            log.info("The run keeps only a digest of %s, which is too large to copy.", name)
        else:
            write_atomically(copy, Path(name).read_bytes())


def keep(run: Path, spec: EnvSpec, frames: int) -> None:
    """Once the env has been loaded. A failure costs only a warning."""
    if not (entry := watched_files.entry_file(spec)):
        return
    digests = watched_files.fingerprint(sorted({entry, *watched_files.last_read(spec)}))
    record = Record(frames, entry, {name: digest for name, digest in digests if digest})
    try:
        records = env_record.read(run)
        if not records or records[-1].files != record.files:
            (run / FOLDER).mkdir(exist_ok=True)
            _copy(record, run / FOLDER)
            env_record.write(run, [*records, record])
    except (OSError, ValueError) as error:
        log.warning("Cannot keep the env's code in %s: %s", run / FOLDER, error)
