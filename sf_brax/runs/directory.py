"""An experiment's folder: its lock, and what `--restart_behavior` does to it."""

import errno
import fcntl
import itertools
import logging
import os
import shutil
import socket
import tempfile
from pathlib import Path

from sf_brax.errors import UsageError
from sf_brax.files import TEMPORARY_PATTERN

log = logging.getLogger(__name__)
_LOCK = ".lock"
_SIGNS_OF_A_RUN = ("config.json", "cfg.json", "checkpoint_p0", _LOCK)
_SAMPLE_FACTORY_TEMPORARIES = ("checkpoint_p*/checkpoint_temp*", "checkpoint_p*/best_temp*")


class RunDirectory:
    """The lock is the kernel's, on an open file, so it ends with the process that holds it."""

    def __init__(self, path: Path, flag: str | None = None) -> None:
        """`flag` names the folder, if it is not an experiment's."""
        self.path, self._flag = path, flag
        self._lock: int | None = None
        self._was_empty = True

    def _entries(self) -> list[Path]:
        return [p for p in self.path.iterdir() if p.name != _LOCK] if self.path.is_dir() else []

    def inspect(self, behavior: str) -> None:
        """Refuse now what `claim` would fail on. This writes nothing."""
        try:
            self._was_empty = not self._entries()
            folders = [self.path, self.path / "checkpoint_p0", self.path / ".summary" / "0"]
            for folder in [self.path.parent] if behavior == "restart" else folders:
                nearest = next(p for p in (folder, *folder.parents) if os.path.lexists(p))
                tempfile.TemporaryFile(dir=nearest).close()
            if (self.path / _LOCK).exists():
                self._take_lock()
        except OSError as error:
            raise self._unwritable(error) from None
        is_run = any((self.path / name).exists() for name in _SIGNS_OF_A_RUN)
        if behavior != "resume" and not self._was_empty and not is_run:
            raise UsageError(
                f"{self.path} has files but is not an experiment, so --restart_behavior={behavior} "
                "will not touch it. Choose another --experiment or --train_dir."
            )

    def _unwritable(self, error: OSError) -> UsageError:
        return UsageError(
            f"Cannot write to {self.path}: {error.strerror}. "
            f"Choose another {self._flag or '--train_dir'}."
        )

    def _take_lock(self) -> None:
        descriptor = os.open(self.path / _LOCK, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):
                holder = os.read(descriptor, 200).decode(errors="replace") or "another process"
                os.close(descriptor)
                raise UsageError(
                    f"{self.path} is being {'written' if self._flag else 'trained'} by {holder}. "
                    f"Stop that run, or choose another {self._flag or '--experiment'}."
                ) from None
            log.warning("This file system has no locks: a second run would not be noticed.")
        self.close()
        self._lock = descriptor

    def claim(self, behavior: str) -> None:
        """Make the folder this run's, and ready to be written."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if self._lock is None:
                self._take_lock()
            if self._was_empty and self._entries():
                raise UsageError(
                    f"Another run wrote to {self.path} meanwhile. Start this one again."
                )
            if self._entries() and behavior != "resume":
                self._clear(behavior)
            for pattern in (f"**/{TEMPORARY_PATTERN}", *_SAMPLE_FACTORY_TEMPORARIES):
                for stale in self._own_files(pattern):
                    stale.unlink()
        except OSError as error:
            raise self._unwritable(error) from None
        self._sign()

    def _own_files(self, pattern: str) -> list[Path]:
        """Those of experiments nested in this folder are not this run's to delete."""
        policies = list(self.path.glob("checkpoint_p[0-9]*"))
        own = (self.path, *policies, *(folder / "milestones" for folder in policies))
        return [path for path in self.path.glob(pattern) if path.parent in own]

    def _sign(self) -> None:
        assert self._lock is not None
        try:
            os.ftruncate(self._lock, 0)
            os.pwrite(self._lock, f"process {os.getpid()} on {socket.gethostname()}".encode(), 0)
        except OSError:
            pass  # a full disk: the lock holds without a name in it

    def _clear(self, behavior: str) -> None:
        if behavior == "restart":
            names = (f"{self.path}_old{number:04d}" for number in itertools.count(1))
            old = next(name for name in names if not os.path.lexists(name))
            self.path.rename(old)
            log.info("Moved the old experiment to %s", old)
            self.path.mkdir()
            self._take_lock()
            return
        log.info("Deleting the old experiment in %s", self.path)
        for path in self._entries():
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None
