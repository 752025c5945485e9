"""An experiment's folder: who may write to it, and what `--restart_behavior` does to it."""

import itertools
import logging
import os
import tempfile
import threading
from pathlib import Path

from sf_brax.errors import UsageError
from sf_brax.files import write_atomically
from sf_brax.runs import checkpoint_files, config_file, lock, own_files, preexisting, recognise
from sf_brax.runs.lock import Lock

log = logging.getLogger(__name__)
_LOG = "sf_log.txt"


def _unused(path: Path, word: str) -> Path:
    names = (Path(f"{path}_{word}{number:04d}") for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


class RunDirectory:
    """Writers take `Path(directory)` anew for each write, since a live run's folder can move."""

    def __init__(self, path: Path, flag: str | None = None) -> None:
        """Take the folder's path, and the `flag` that names it if it is not an experiment's."""
        self.path, self._flag = path, flag
        self._lock: Lock | None = None
        self._was_empty = True
        self._config: bytes | None = None  # once the run is live
        self._finding = threading.RLock()

    def _entries(self) -> list[Path]:
        """List the folder, without the lock and what a kill has left of our own writes."""
        paths = self.path.iterdir() if self.path.is_dir() else ()
        return [p for p in paths if p.name != lock.NAME and not own_files.is_temporary(p)]

    def inspect(self, behavior: str, takes_lock: bool = True) -> None:
        """Refuse now what `claim` would fail on. This writes nothing."""
        try:
            self._was_empty = not self._entries()
            folders = [self.path, self.path / "checkpoint_p0", self.path / ".summary" / "0"]
            for folder in [self.path.parent] if behavior == "restart" else folders:
                nearest = next(p for p in (folder, *folder.parents) if os.path.lexists(p))
                tempfile.TemporaryFile(dir=nearest).close()
            if takes_lock and (self.path / lock.NAME).exists():
                self._take_lock()
            if recognise.is_run(self.path):
                self._check_run(behavior)
            else:
                self._check_other_folder(behavior)
        except OSError as error:
            raise self._unwritable(error) from None

    def _check_run(self, behavior: str) -> None:
        if behavior == "overwrite":
            preexisting.read(self.path)  # refuses a list that is damaged
            if recognise.has_foreign_config(self.path):
                raise UsageError(
                    f"{self.path / config_file.NAME} is not a run's, and would be replaced. Move "
                    "it away, or pass --restart_behavior=restart."
                )
        is_bare = not (self._flag or config_file.path_in(self.path).exists())
        if behavior == "resume" and is_bare and checkpoint_files.every(self.path):
            log.warning(
                "%s has checkpoints but no %s, so the settings and the seed that they were trained "
                "with are unknown. Those that are not typed are chosen as for a new run.",
                self.path,
                config_file.NAME,
            )

    def _check_other_folder(self, behavior: str) -> None:
        names = [path.name for path in self._entries()]
        in_the_way = [] if self._flag else recognise.in_a_runs_way(names)
        in_the_way += [lock.NAME] if lock.is_foreign(self.path) else []
        instead = f"Choose another {self._flag or '--experiment or --train_dir'}."
        if behavior != "resume" and names:
            raise UsageError(
                f"{self.path} has files but is not an experiment, so --restart_behavior={behavior} "
                f"will not touch it. {instead}"
            )
        if in_the_way:
            raise UsageError(
                f"{self.path} is not an experiment, and its {in_the_way[0]} would be replaced. "
                f"{instead}"
            )

    def _unwritable(self, error: OSError) -> UsageError:
        return UsageError(
            f"Cannot write to {self.path}: {error.strerror}. "
            f"Choose another {self._flag or '--train_dir'}."
        )

    def _take_lock(self) -> Lock:
        try:
            taken = Lock(self.path)
        except lock.Taken as holder:
            raise UsageError(
                f"{self.path} is being {'written' if self._flag else 'trained'} by {holder}. "
                f"Stop that run, or choose another {self._flag or '--experiment'}."
            ) from None
        self.close()
        self._lock = taken
        return taken

    def claim(self, behavior: str) -> None:
        """Make the folder this run's, and ready to be written."""
        try:
            if self._lock and not self._lock.is_in(self.path):
                raise UsageError(f"{self.path} was moved or deleted meanwhile. Start again.")
            self.path.mkdir(parents=True, exist_ok=True)
            held = self._lock or self._take_lock()
            if self._was_empty and self._entries():
                raise UsageError(
                    f"Another run wrote to {self.path} meanwhile. Start this one again."
                )
            if not recognise.is_run(self.path):
                self._check_other_folder(behavior)
                if self._entries() and not self._flag:
                    preexisting.write(self.path, [path.name for path in self._entries()])
            elif behavior == "restart":
                held = self._set_aside()
            elif behavior == "overwrite":
                self._delete()
            self._tidy()
        except OSError as error:
            raise self._unwritable(error) from None
        held.sign()

    def _tidy(self) -> None:
        policies = "checkpoint_p[0-9]*"
        for pattern in ("*", f"{policies}/*", f"{policies}/{checkpoint_files.MILESTONES}/*"):
            for path in list(self.path.glob(pattern)):
                if own_files.is_temporary(path) and path.is_file():
                    path.unlink()

    def _set_aside(self) -> Lock:
        old = self.path.rename(_unused(self.path, "old"))
        log.info("Moved the old experiment to %s", old)
        self.path.mkdir()
        return self._take_lock()

    def _delete(self) -> None:
        log.info("Deleting the old experiment in %s", self.path)
        for link in own_files.linked_folders(self.path):
            moved = link.rename(_unused(link, "old"))
            log.info("%s was a link. It is now %s, and its files are untouched.", link, moved.name)
        own_files.delete(self.path)
        if kept := {path.name for path in self._entries()} - preexisting.read(self.path):
            log.info("Kept what is not the run's, in: %s", ", ".join(sorted(kept)))
            (self.path / _LOG).touch()  # a sweep's job comes later, and must find a run here

    def go_live(self) -> None:
        """Note that the config is written. The run now keeps a whole folder, come what may."""
        self._config = (self.path / config_file.NAME).read_bytes()

    def log_path(self) -> Path:
        """Return this run's log, never another's. As a handler must, it neither logs nor waits."""
        held = self._lock
        folder = self.path if not held or held.is_in(self.path) else held.folder()
        if folder is None:
            raise FileNotFoundError(self.path)
        return folder / _LOG

    def __fspath__(self) -> str:
        """Return the folder's path now. Raise `OSError` if it is gone, and no other can be made."""
        with self._finding:
            if self._lock and self._config and not self._lock.is_in(self.path):
                if moved := self._lock.folder():
                    earlier, self.path = self.path, moved
                    log.warning("%s was moved. The run goes on in %s.", earlier, moved)
                else:
                    self._rebuild(self._config)
            return str(self.path)

    def _rebuild(self, config: bytes) -> None:
        """Make a deleted folder anew. A move to another file system also ends in a deletion."""
        earlier, stored = self.path, self.path / config_file.NAME
        is_anothers = stored.exists() and stored.read_bytes() != config
        if is_anothers or os.path.lexists(earlier / lock.NAME):
            self.path = _unused(earlier, "rescued")
        self.path.mkdir(parents=True, exist_ok=True)
        write_atomically(self.path / config_file.NAME, config)
        try:
            self._take_lock().sign()
        except UsageError as cause:
            raise OSError(0, str(cause)) from None
        log.warning("%s, or its lock, was deleted. The run goes on in %s.", earlier, self.path)

    def close(self) -> None:
        with self._finding:
            if self._lock:
                self._lock.close()
                self._lock = None
