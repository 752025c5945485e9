"""A folder's lock. It is the kernel's, on an open file, so it ends with the process that has it."""

import contextlib
import errno
import fcntl
import logging
import os
import re
import socket
from pathlib import Path

from sf_brax.hardware.system import path_of

log = logging.getLogger(__name__)
NAME = ".lock"
_SIGNATURE = re.compile(rb"(process \d+ on \S*)?")
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ESTALE)


class Taken(Exception):
    """Another process holds the lock, and the error's text names it."""


def is_foreign(folder: Path) -> bool:
    """Tell whether the folder has a file of the lock's name that is somebody else's."""
    with contextlib.suppress(FileNotFoundError), (folder / NAME).open("rb") as file:
        return not _SIGNATURE.fullmatch(file.read(400))
    return False


class Lock:
    def __init__(self, folder: Path) -> None:
        self._descriptor = os.open(folder / NAME, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):
                holder = os.read(self._descriptor, 200).decode(errors="replace")
                self.close()
                raise Taken(holder or "another process") from None
            log.warning("This file system has no locks: a second run would not be noticed.")

    def sign(self) -> None:
        with contextlib.suppress(OSError):  # a full disk: the lock holds without a name in it
            os.ftruncate(self._descriptor, 0)
            signature = f"process {os.getpid()} on {socket.gethostname()}"
            os.pwrite(self._descriptor, signature.encode(), 0)

    def is_in(self, folder: Path) -> bool:
        try:
            return os.path.samestat(os.fstat(self._descriptor), os.stat(folder / NAME))
        except OSError as error:
            if error.errno in _GONE:
                return False
            raise

    def folder(self) -> Path | None:
        """Return where the locked folder is now, unless it has been deleted."""
        path = path_of(self._descriptor)
        return path.parent if path and self.is_in(path.parent) else None

    def close(self) -> None:
        os.close(self._descriptor)
