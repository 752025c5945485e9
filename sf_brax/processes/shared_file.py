"""Memory that processes share by descriptor.

It has no name and is not in /dev/shm, so that folder's size does not matter, and the kernel frees
it when the last process holding it ends, however that happens.
"""

import mmap
import os
from multiprocessing import reduction
from typing import Any

from sf_brax.hardware import system


class SharedFile:
    """A shared file can be passed to a process as it is spawned."""

    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = system.nameless_file("sf_brax") if descriptor is None else descriptor

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (reduction.DupFd(self.descriptor),)

    def reserve(self, size: int) -> None:
        system.reserve(self.descriptor, size)

    def map(self) -> mmap.mmap:
        return mmap.mmap(self.descriptor, 0)

    def read(self) -> bytes:
        return os.pread(self.descriptor, os.fstat(self.descriptor).st_size, 0)

    def close(self) -> None:
        os.close(self.descriptor)


def _receive(duplicate: Any) -> SharedFile:
    return SharedFile(duplicate.detach())
