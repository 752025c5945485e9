"""Checks a sweep's runs as the trainer would, and fixes what would differ between launches."""

import contextlib
import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from sf_brax.cluster.manifest import Manifest
from sf_brax.cluster.sweep import TRAINER, Description, Sweep
from sf_brax.config import flags
from sf_brax.config.resolve import resolve, run_location
from sf_brax.config.settings import GROUPS, Config
from sf_brax.config.validate import validate
from sf_brax.errors import UsageError
from sf_brax.extras import require
from sf_brax.hub.place import upload_place
from sf_brax.runs import config_file
from sf_brax.runs.directory import RunDirectory

_PROBLEMS_SHOWN = 5


@contextlib.contextmanager
def _each_warning_once() -> Iterator[None]:
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        known = record.getMessage() in seen
        seen.add(record.getMessage())
        return not known

    flags.log.addFilter(is_new)
    try:
        yield
    finally:
        flags.log.removeFilter(is_new)


def _source(name: str, manifest: Manifest, index: int) -> str:
    """`--init_from` as an absolute path, since a run has a `--train_dir` of its own."""
    group = manifest.train_dir / manifest.sweep.name / manifest.sweep.runs[index].group
    for place in (group / name, manifest.train_dir / name, Path(os.path.expanduser(name))):
        if os.path.exists(place):
            return os.path.abspath(place)
    raise UsageError(f"--init_from={name}: there is no such run or file, here or in --train_dir.")


def _config(manifest: Manifest, index: int) -> Config:
    if (module := manifest.sweep.runs[index].module) != TRAINER:
        raise UsageError(f"This sf_brax cannot launch the module {module!r}.")
    typed = flags.parse_flags(manifest.arguments(index), TRAINER, "", [*GROUPS.values()])
    run_location(typed)
    if typed.get("load_checkpoint_kind") == "best":
        raise UsageError("--load_checkpoint_kind=best would undo progress at every requeue.")
    folder, behavior = manifest.run_folder(index), typed.get("restart_behavior", "resume")
    with contextlib.closing(RunDirectory(folder)) as directory:
        directory.inspect(behavior)
    saved = config_file.read(folder) if behavior == "resume" else None
    if not saved and "env" not in typed:
        raise UsageError("--env is needed. Give it in the sweep's flags or grid.")
    if not saved and typed.get("init_from"):
        typed["init_from"] = _source(typed["init_from"], manifest, index)
    config = resolve(typed, saved)
    validate(config)
    if config.wandb.with_wandb:
        require("wandb", "--with_wandb")
    if config.hub.load_from_hub and (behavior != "resume" or typed.get("init_from")):
        raise UsageError("--load_from_hub resumes a run: drop --init_from and --restart_behavior.")
    if upload_place(config.hub) or config.hub.load_from_hub:
        require("hub", "The Hugging Face Hub")
    return config


def check(manifest: Manifest, indices: Iterable[int]) -> dict[int, Config]:
    """These runs' configs, or one error that names the runs at fault. It writes nothing."""
    configs = {}
    problems: dict[str, list[str]] = {}
    with _each_warning_once():
        for index in indices:
            try:
                configs[index] = _config(manifest, index)
            except UsageError as error:
                problems.setdefault(str(error), []).append(manifest.sweep.runs[index].name)
    if problems:
        lines = [
            f"\n  {names[0]!r}{f' and {len(names) - 1} more' if names[1:] else ''}: {problem}"
            for problem, names in list(problems.items())[:_PROBLEMS_SHOWN]
        ]
        count = sum(map(len, problems.values()))
        raise UsageError(
            f"Nothing was started, since {count} of the runs cannot be:{''.join(lines)}"
        )
    return configs


def frozen(manifest: Manifest, configs: dict[int, Config]) -> Manifest:
    """Every run gets a seed, and none keeps a `--restart_behavior` to apply at each requeue."""
    runs = []
    for index, run in enumerate(manifest.sweep.runs):
        settings = configs[index].run
        kept = {name: value for name, value in run.flags.items() if name != "restart_behavior"}
        kept["seed"] = str(settings.seed)
        if kept.get("init_from") and not (manifest.run_folder(index) / config_file.NAME).exists():
            kept["init_from"] = settings.init_from
        runs.append(replace(run, flags=kept))
    return replace(manifest, sweep=replace(manifest.sweep, runs=runs))


def clear_old_runs(configs: Iterable[Config]) -> None:
    """Does what `--restart_behavior` asks, for the first launch alone."""
    for config in configs:
        behavior = config.run.restart_behavior
        if behavior != "resume" and config.folder.exists():
            with contextlib.closing(RunDirectory(config.folder)) as directory:
                directory.inspect(behavior)
                directory.claim(behavior)


def difference(then: Sweep, description: Description) -> str | None:
    """The first way in which a sweep's file no longer gives the runs that were frozen."""
    now = description.sweep
    if len(now.runs) != len(then.runs):
        return f"it has {len(now.runs)} runs, not {len(then.runs)}"
    for old, new in zip(then.runs, now.runs, strict=True):
        ignored = {"restart_behavior"}
        if description.seeds_vary or "seed" not in new.flags:
            ignored.add("seed")
        if len({Path(run.flags.get("init_from") or "").name for run in (old, new)}) == 1:
            ignored.add("init_from")
        for name in sorted({*old.flags, *new.flags} - ignored):
            was, given = (run.flags.get(name, "not given") for run in (old, new))
            if was != given:
                return f"--{name} of {old.name!r} is {given!r}, and was {was!r}"
    return None
