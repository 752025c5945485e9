"""The launcher's JSON files: each has a version, and is written whole or not at all."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from sf_brax.errors import UsageError
from sf_brax.files import write_atomically

T = TypeVar("T")
VERSION = 1


def write(path: Path, values: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, json.dumps({"version": VERSION, **values}, indent=2).encode() + b"\n")


def read(path: Path, interpret: Callable[[dict[str, Any]], T]) -> T | None:
    """Read and interpret a file, or return `None` if there is none."""
    try:
        values = json.loads(path.read_bytes())
        if (version := values.pop("version")) != VERSION:
            raise ValueError(f"its format, version {version!r}, needs a newer sf_brax")
        return interpret(values)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise UsageError(
            f"Cannot use {path}: {cause}. Correct the file, or start another sweep with "
            "--experiment_suffix."
        ) from None
