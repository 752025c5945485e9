"""The manifest: a sweep's runs as its first launch froze them, and the folder that holds it."""

import dataclasses
import hashlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sf_brax.envs.registry import default_pipeline, source_of
from sf_brax.tools.cluster import stored
from sf_brax.tools.cluster.sweep import TRAINER, Sweep, SweepRun, as_flags

NAME = "manifest.json"


def launch_folder(sweep_folder: Path, suffix: str) -> Path:
    return sweep_folder / (f"launch-{suffix}" if suffix else "launch")


@dataclass(frozen=True)
class Manifest:
    train_dir: Path
    sweep: Sweep
    is_stored: bool = False

    @property
    def folder(self) -> Path:
        """Return the folder of the launcher's files, which lies beside those of the runs."""
        return launch_folder(self.train_dir / self.sweep.name, self.sweep.suffix)

    @property
    def tag(self) -> str:
        """Return a unique, plain-text name for the sweep's jobs, scripts and logs."""
        place = hashlib.sha256(os.fsencode(self.folder.resolve())).hexdigest()[:8]
        return f"{re.sub(r'[^A-Za-z0-9]+', '_', self.sweep.name)[:40]}-{place}"

    def run_folder(self, index: int) -> Path:
        return self.sweep.folder(self.train_dir, self.sweep.runs[index])

    def arguments(self, index: int) -> list[str]:
        """A stored sweep keeps the physics that it was launched on, whatever the default is now."""
        run = self.sweep.runs[index]
        words, env = self.sweep.arguments(self.train_dir, run), run.flags.get("env") or ""
        unstated = source_of(env).unstated_pipeline(env)
        is_older = self.is_stored and "pipeline" not in run.flags and run.module == TRAINER
        return words + [f"--pipeline={unstated}"] * (is_older and unstated != default_pipeline(env))

    def digest(self, index: int) -> str:
        """Hash a run's entry. Once that is edited, the run no longer counts as finished."""
        run = self.sweep.runs[index]
        entry = json.dumps([run.group, run.name, run.module, run.flags], sort_keys=True)
        return hashlib.sha256(entry.encode()).hexdigest()[:16]

    def write(self) -> None:
        stored.write(self.folder / NAME, dataclasses.asdict(self.sweep))


def _run(entry: dict[str, Any]) -> SweepRun:
    run = SweepRun(**entry)
    if not all(isinstance(text, str) for text in (run.group, run.name, run.module, *run.variables)):
        raise ValueError(f"the run {run.name!r} has a name that is not text")
    if "restart_behavior" in run.flags:
        raise ValueError("restart_behavior would clear a run at every requeue, so leave it out")
    flags = {k: None if run.flags[k] is None else text for k, text in as_flags(run.flags).items()}
    return dataclasses.replace(run, flags=flags)


def read(folder: Path) -> Manifest | None:
    """Read the manifest in a launch folder. It holds no absolute path, so a sweep can be moved."""

    def interpret(values: dict[str, Any]) -> Manifest:
        runs = [_run(entry) for entry in values["runs"]]
        sweep = Sweep(folder.parent.name, values["suffix"], runs)
        if launch_folder(folder.parent, sweep.suffix) != folder:
            raise ValueError(f"its suffix {sweep.suffix!r} is not its folder's")
        return Manifest(folder.parent.parent, sweep, is_stored=True)

    return stored.read(folder / NAME, interpret)
