"""Compiled kernels on disk, one file each, shared by all of a user's runs.

A file's name holds two digests: of what the kernel computes, and of everything else that shapes
its code (sources, library versions, the CPU). A bundle, for machines that cannot compile, is a
folder of such files named by the first digest alone.
"""

import dataclasses
import functools
import hashlib
import importlib.metadata
import io
import json
import logging
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from sf_brax.files import write_atomically
from sf_brax.kernel.binary import Binary
from sf_brax.kernel.program import Buffer
from sf_brax.kernel.sources import digests
from sf_brax.kernel.target import Target

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    binary: Binary
    notes: dict[str, Any] = field(default_factory=dict)  # anything that JSON can hold
    arrays: dict[str, npt.NDArray[Any]] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        header = dataclasses.asdict(self.binary) | {"code": None, "notes": self.notes}
        raw = {"header": json.dumps(header).encode(), "code": self.binary.code}
        parts: dict[str, Any] = {k: np.frombuffer(v, np.uint8) for k, v in raw.items()}
        parts |= self.arrays
        np.savez_compressed(file := io.BytesIO(), **parts)
        return file.getvalue()

    @classmethod
    def read(cls, path: Path) -> "Entry":
        with path.open("rb") as stream, np.load(stream) as file:
            arrays = dict(file)
        header = json.loads(arrays.pop("header").tobytes())
        notes = header.pop("notes")
        header["code"] = arrays.pop("code").tobytes()
        header["buffers"] = tuple(Buffer(**buffer) for buffer in header["buffers"])
        return cls(Binary(**header), notes, arrays)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@functools.cache  # a process keeps the library that it has loaded
def _release(package: str) -> str | None:
    """A digest of the text that holds its version. Parsing that takes several times longer."""
    try:
        found = importlib.metadata.distribution(package)
    except importlib.metadata.PackageNotFoundError:
        return None
    return hashlib.sha256((found.read_text("METADATA") or found.version).encode()).hexdigest()


def cache_folder() -> Path:
    if folder := os.environ.get("SF_BRAX_CACHE"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "sf_brax")


@dataclass(frozen=True)
class Key:
    name: str
    identity: object  # its repr says what the kernel computes
    target: Target
    sources: Iterable[Path]  # the modules that build it, and data; our imports are followed
    packages: tuple[str, ...] = ()

    def bundle_name(self) -> str:
        return (
            f"{self.name}-{_digest(self.identity)}-{'cuda' if self.target.is_cuda else 'cpu'}.npz"
        )

    def path(self) -> Path:
        files = digests([Path(__file__), *self.sources])
        sources = sorted((os.path.basename(name), digest) for name, digest in files.items())
        versions = [_release(package) for package in ("llvmlite", *self.packages)]
        build = _digest(self.target, sources, versions)
        return cache_folder() / f"{self.name}-{_digest(self.identity)}-{build}.npz"


def find(key: Key) -> Entry | None:
    """The kernel from the bundle or the cache. A damaged file counts as missing."""
    bundle = os.environ.get("SF_BRAX_BUNDLE")
    for path in [*([Path(bundle, key.bundle_name())] if bundle else []), key.path()]:
        try:
            return Entry.read(path)
        except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile, zlib.error):
            continue
    return None


def find_or_build(key: Key, build: Callable[[], Entry]) -> Entry:
    entry = find(key)
    if entry is None:
        entry, path = build(), key.path()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, entry.to_bytes())
        except OSError as error:
            log.warning(
                "Cannot keep the kernel %s in %s (%s), so it is compiled at every start. "
                "Set SF_BRAX_CACHE to a folder that can be written.",
                *(key.name, path.parent, error.strerror),
            )
    return entry
