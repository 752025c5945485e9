"""The files that were in a folder before a run started there are never the run's to delete."""

import json
from collections.abc import Collection
from pathlib import Path

from sf_brax.errors import UsageError
from sf_brax.files import write_atomically
from sf_brax.runs.config_file import read_object

NAME, _VERSION = ".bystanders.json", 1


def write(run: Path, names: Collection[str]) -> None:
    document = {"version": _VERSION, "names": sorted(names)}
    write_atomically(run / NAME, json.dumps(document, indent=2).encode() + b"\n")


def read(run: Path) -> set[str]:
    """Return their names, and that of the file that lists them."""
    try:
        if (stored := read_object(run / NAME)) is None:
            return set()
        if stored.get("version") != _VERSION or not isinstance(stored.get("names"), list):
            raise ValueError(f"it is not a list of names at version {_VERSION}.")
    except ValueError as error:
        raise UsageError(
            f"Cannot use {run / NAME}, which says what is not the run's: {error} Pass "
            "--restart_behavior=restart, which deletes nothing."
        ) from None
    return {NAME, *map(str, stored["names"])}
