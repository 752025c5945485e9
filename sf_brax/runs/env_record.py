"""`env_code/index.json` lists the files of a run's own env, at each start that found a change."""

import dataclasses
import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

from sf_brax.files import write_atomically
from sf_brax.runs.config_file import read_object

FOLDER, INDEX, _VERSION = "env_code", "index.json", 1
# Other files that an env opens may be large or private, so the run keeps only their digests.
_CODE_AND_MODELS = (
    *(".py", ".toml", ".xml", ".mjcf", ".urdf", ".mjb"),
    *(".obj", ".stl", ".msh", ".dae", ".png"),
)


def is_code_or_model(name: str) -> bool:
    return name.lower().endswith(_CODE_AND_MODELS)


@dataclass(frozen=True)
class Record:
    frames: int  # from which the run was trained on these
    entry: str  # the file that `--env` leads to
    files: dict[str, str]  # SHA-256 by absolute path

    @property
    def fingerprint(self) -> str:
        """A digest that is the same wherever the same code and models lie."""
        digests = sorted(digest for name, digest in self.files.items() if is_code_or_model(name))
        return hashlib.sha256(repr(digests).encode()).hexdigest()[:8]

    def copy_of(self, name: str) -> str:
        """Name a file's copy. The prefix keeps it from being imported, or replacing a version."""
        return f"{self.files[name][:12]}-{os.path.basename(name)[-200:]}"


def read(run: Path) -> list[Record]:
    """Return the records, oldest first, or raise a `ValueError` with a full sentence."""
    if (stored := read_object(run / FOLDER / INDEX)) is None:
        return []
    if stored.get("version") != _VERSION:
        raise ValueError(f"its format, version {stored.get('version')!r}, needs a newer sf_brax.")
    try:
        return [
            Record(int(x["frames"]), str(x["entry"]), {k: str(v) for k, v in x["files"].items()})
            for x in stored["records"]
        ]
    except (KeyError, TypeError, ValueError, AttributeError):
        raise ValueError("its records are damaged.") from None


def write(run: Path, records: list[Record]) -> None:
    document = {"version": _VERSION, "records": [dataclasses.asdict(x) for x in records]}
    write_atomically(run / FOLDER / INDEX, json.dumps(document, indent=2).encode() + b"\n")
