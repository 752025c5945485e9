"""A sweep's runs, and Sample Factory's names for their folders."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sf_brax.errors import UsageError

TRAINER, WORLD_MODEL = "sf_brax.train", "sf_brax.world_model"
MAX_RUNS = 10_000
_MAX_NAME_BYTES = 200
_MAX_VALUE_BYTES = 100_000  # Linux refuses a longer argument
_SET_BY_LAUNCHER = ("experiment", "train_dir", "hf_folder")

Flags = dict[str, str | None]  # as they would be typed; `None` is a flag without a value


@dataclass(frozen=True)
class SweepRun:
    group: str  # the folder, within the sweep's, that is this run's `--train_dir`
    name: str
    flags: Flags
    module: str = TRAINER
    variables: list[str] = field(default_factory=list)  # names only: values may be secrets


@dataclass(frozen=True)
class Sweep:
    name: str
    suffix: str
    runs: list[SweepRun]

    def __post_init__(self) -> None:
        check_name("The sweep's name", self.name)
        if self.suffix:
            check_name("--experiment_suffix", self.suffix)
        if not self.runs:
            raise UsageError(f"The sweep {self.name!r} has no runs.")
        check_count(len(self.runs))
        seen = set()
        for run in self.runs:
            check_name("An experiment's name", run.group)
            if (run.group, run.name) in seen:
                raise UsageError(
                    f"Two runs would share {run.group}/{run.name}. Rename one of the experiments."
                )
            seen.add((run.group, run.name))

    def folder(self, train_dir: Path, run: SweepRun) -> Path:
        return train_dir / self.name / run.group / run.name

    def arguments(self, train_dir: Path, run: SweepRun) -> list[str]:
        location = {
            "train_dir": str(train_dir / self.name / run.group),
            "experiment": run.name,
        }
        if run.module == TRAINER:
            location["hf_folder"] = self.folder(Path(), run).as_posix()
        flags = run.flags | location
        words = [f"--{name}" if v is None else f"--{name}={v}" for name, v in flags.items()]
        return ["train", *words] if run.module == WORLD_MODEL else words

    def with_flags(self, flags: Flags) -> "Sweep":
        return replace(self, runs=[replace(run, flags=run.flags | flags) for run in self.runs])


@dataclass(frozen=True)
class Description:
    """A sweep as its file gives it, before it is frozen."""

    sweep: Sweep
    axes: frozenset[str]  # the flags that are part of the runs' names
    variables: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by group
    seeds_vary: bool = False  # whether reading it again may draw other seeds


def check_name(what: str, name: str) -> None:
    """Refuse what cannot be one folder's name."""
    if name in ("", ".", "..") or "/" in name or not name.isprintable():
        raise UsageError(f"{what} must be a folder's name, printable and without /, not {name!r}.")
    try:
        encoded = os.fsencode(name)
    except UnicodeEncodeError:
        raise UsageError(f"{what}, {name!a}, is beyond this locale. Set PYTHONUTF8=1.") from None
    if len(encoded) > _MAX_NAME_BYTES:
        raise UsageError(f"{what} is too long: the limit is {_MAX_NAME_BYTES} bytes.")


def check_count(count: int) -> None:
    if count > MAX_RUNS:
        raise UsageError(f"The sweep has {count:,} runs, and the limit is {MAX_RUNS:,}. Split it.")


def as_flags(values: Mapping[str, Any]) -> Flags:
    flags: Flags = {}
    for name, value in values.items():
        if not re.fullmatch(r"\w[\w.-]*", name) or name == "help":
            raise UsageError(f"{name!r} is not a flag's name. Names look like train_for_env_steps.")
        if name in _SET_BY_LAUNCHER:
            raise UsageError(f"The launcher sets --{name} for each run, so leave it out.")
        if isinstance(value, dict):
            text = json.dumps(value, default=str)
        else:
            text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        if "\0" in text or len(text.encode(errors="replace")) > _MAX_VALUE_BYTES:
            raise UsageError(f"--{name} holds a NUL, or is over {_MAX_VALUE_BYTES:,} bytes long.")
        flags[name] = text
    return flags


def run_name(index: int, base: str, parameters: Mapping[str, Any]) -> str:
    """Name a run, as in `03_walk_env_ant_n.epo_5`, where `n.epo` stands for `num_epochs`."""
    labels: dict[str, Any] = {}
    for name, value in parameters.items():
        *leading, last = re.split(r"[._-]", name)
        initials = "".join(f"{word[:1]}." for word in leading)
        choices = [initials + last[:length] for length in range(3, max(len(last), 3) + 1)]
        taken = {label for label, _ in labels.values()}
        if name == "env":  # a path would make folders, and a colon upsets other file systems
            value = str(value).rpartition(":")[2].replace("/", "_")
        labels[name] = next((c for c in choices if c not in taken), choices[-1]), value
    return f"{index:02d}_{base}" + "".join(f"_{label}_{v}" for label, v in labels.values())


def experiment_runs(
    base: str, suffix: str, flags: Flags, points: Sequence[Mapping[str, Any]], named: bool = True
) -> list[SweepRun]:
    """Make one run per point. `named` puts a point's values in its run's name."""
    return [
        SweepRun(
            f"{base}_{suffix}", run_name(i, base, point if named else {}), flags | as_flags(point)
        )
        for i, point in enumerate(points or [{}])
    ]
