"""A dataset on disk: `.npy` shards of whole episodes, and the manifest that lists them."""

import dataclasses
import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sf_brax.config.settings import OPTIONS, Config
from sf_brax.envs.specify import env_spec
from sf_brax.errors import UsageError
from sf_brax.files import write_atomically
from sf_brax.runs.config_file import read_object
from sf_brax.world_model.settings import RECORDING_OPTIONS

NAME, POLICIES, VERSION = "manifest.json", "policies", 1
SPLITS = ("train", "test")
_FILE_NAME = re.compile(r"\w[\w.-]*")


@dataclass(frozen=True)
class Shard:
    file: str
    split: str
    steps: int
    episodes: int
    successes: int
    crc32: int  # of its rows
    part: int  # a part is recorded in one go, by one checkpoint
    checkpoint: str


@dataclass(frozen=True)
class DatasetManifest:
    obs_size: int
    action_size: int
    source: dict[str, Any]  # the run's settings of env, model and returns, with any changes
    recording: dict[str, Any]  # the flags that shape the data
    checkpoints: list[str]  # in `POLICIES`, early to late
    best: str
    shards: list[Shard]

    @property
    def config(self) -> Config:
        return Config.from_values({k: OPTIONS[k].parse(v) for k, v in self.source.items()})

    @property
    def row_type(self) -> np.dtype[Any]:
        """Return a step's dtype: the observation, the action on it, and what came of that."""
        fields = [
            ("obs", "<f4", (self.obs_size,)),
            ("action", "<f4", (self.action_size,)),
            ("reward", "<f4"),
            ("best_action", "<f4", (self.action_size,)),
            ("best_value", "<f4"),
            ("step", "<i4"),  # steps of its episode before this one
            ("steps_left", "<i4"),  # and after it
            ("terminated", "?"),
            ("truncated", "?"),
            ("success", "?"),  # of its whole episode
        ]
        return np.dtype(fields, align=True)

    @property
    def steps(self) -> int:
        return sum(shard.steps for shard in self.shards)

    @property
    def fingerprint(self) -> str:
        """Return a hash that is the same wherever the same data lies."""
        contents = [(shard.split, shard.steps, shard.crc32) for shard in self.shards]
        return hashlib.sha256(repr(contents).encode()).hexdigest()[:16]

    def write(self, folder: Path) -> None:
        document = {"version": VERSION, **dataclasses.asdict(self)}
        write_atomically(folder / NAME, json.dumps(document, indent=1).encode() + b"\n")


def _build(kind: Any, values: Any) -> Any:
    if not isinstance(values, dict):
        raise ValueError(f"{values!r} is not a JSON object.")
    fields: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(kind)}
    for name in sorted(fields.keys() ^ values.keys()):
        raise ValueError(f"it {'lacks the' if name in fields else 'has an unknown'} key {name!r}.")
    for name, wanted in fields.items():
        if not isinstance(values[name], getattr(wanted, "__origin__", wanted)):
            raise ValueError(f"{name} cannot be {values[name]!r}.")
    return kind(**values)


def _interpret(stored: dict[str, Any]) -> DatasetManifest:
    if (version := stored.pop("version", None)) != VERSION:
        newer = isinstance(version, int) and version > VERSION
        raise ValueError("it needs a newer sf_brax." if newer else "it has no known version.")
    manifest: DatasetManifest = _build(DatasetManifest, stored)
    manifest = dataclasses.replace(manifest, shards=[_build(Shard, x) for x in manifest.shards])
    for name in [*manifest.checkpoints, manifest.best, *(shard.file for shard in manifest.shards)]:
        if not _FILE_NAME.fullmatch(str(name)):
            raise ValueError(f"{name!r} is not a plain file name.")
    for split in {shard.split for shard in manifest.shards} - {*SPLITS}:
        raise ValueError(f"a split must be train or test, not {split!r}.")
    for name in manifest.source.keys() - OPTIONS.keys():
        raise ValueError(f"its source has an unknown setting {name!r}.")
    for name in sorted(manifest.recording.keys() ^ RECORDING_OPTIONS.keys()):
        raise ValueError(f"the keys of its recording are wrong, at {name!r}.")
    recording = {k: RECORDING_OPTIONS[k].parse(v) for k, v in manifest.recording.items()}
    manifest = dataclasses.replace(manifest, recording=recording)
    _ = env_spec(manifest.config.env), manifest.row_type
    return manifest


def read(folder: Path) -> DatasetManifest | None:
    try:
        stored = read_object(folder / NAME)
        return None if stored is None else _interpret(stored)
    except ValueError as error:
        raise UsageError(f"Cannot use {folder / NAME}: {error}") from None
