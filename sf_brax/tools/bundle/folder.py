"""A bundle's folder, which is written whole, and only ever over an untouched bundle."""

import contextlib
import hashlib
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sf_brax.errors import Failed, UsageError

_INDEX = ".files.json"  # `version`, and the SHA-256 of each of the `files`


def files_in(folder: Path) -> dict[str, Path]:
    found = (path for path in sorted(folder.rglob("*")) if path.is_symlink() or not path.is_dir())
    names = {path.relative_to(folder).as_posix(): path for path in found}
    return {name: path for name, path in names.items() if not name.startswith("__pycache__/")}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _ours(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / _INDEX).read_bytes())["files"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def check_place(folder: Path) -> Path:
    """Refuses now what `replacing` would fail on. Returns the folder without links."""
    folder = folder.resolve()
    try:
        if folder.exists() and not folder.is_dir():
            raise UsageError(f"--bundle must name a folder, and {folder} is a file.")
        if folder in (Path.cwd(), *Path.cwd().parents):
            raise UsageError(f"--bundle would replace the working folder. Try {folder / 'bundle'}.")
        ours = _ours(folder)
        strays = [x.name for x in folder.glob("*") if not ours]
        for name, path in files_in(folder).items() if ours else ():
            strays += [name] * (
                name != _INDEX and (name not in ours or ours[name] != _digest(path))
            )
        if strays:
            raise UsageError(
                f"{folder} holds {min(strays)}, which sf_brax did not write as it is now, and "
                "would replace. Choose another --bundle, or move that away."
            )
        tempfile.TemporaryFile(dir=next(x for x in folder.parents if os.path.lexists(x))).close()
    except OSError as error:
        raise UsageError(f"Cannot write {folder}: {error.strerror}. Change --bundle.") from None
    return folder


@contextlib.contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """A hidden folder to fill. If that succeeds, it becomes `folder`."""
    new, old = (
        folder.with_name(f".{folder.name}.{secrets.token_hex(4)}.{x}") for x in ("new", "old")
    )
    try:
        new.mkdir(parents=True)
        yield new
        digests = {name: _digest(path) for name, path in files_in(new).items()}
        (new / _INDEX).write_text(json.dumps({"version": 1, "files": digests}, indent=2))
        if check_place(folder).exists():
            folder.rename(old)
        new.rename(folder)
    except OSError as error:
        raise Failed(f"Cannot write {folder}: {error.strerror}.") from None
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        for leftover in (new, old):
            shutil.rmtree(leftover, ignore_errors=True)
