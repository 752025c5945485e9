"""Freezing checks a sweep's runs as the trainer would, and fixes what may vary by launch."""

import contextlib
import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from sf_brax.config import flags
from sf_brax.envs import names as env_names
from sf_brax.errors import UsageError
from sf_brax.runs.directory import RunDirectory
from sf_brax.tools.cluster.manifest import Manifest
from sf_brax.tools.cluster.sweep import Description, Sweep
from sf_brax.tools.cluster.trainers import Checked, check_run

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


def check(manifest: Manifest, indices: Iterable[int]) -> dict[int, Checked]:
    """Return these runs' configs, or raise one error that names those at fault. Write nothing."""
    configs = {}
    problems: dict[str, list[str]] = {}
    with _each_warning_once():
        for index in indices:
            try:
                configs[index] = check_run(manifest, index)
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


def frozen(manifest: Manifest, configs: dict[int, Checked]) -> Manifest:
    """Every run gets a seed, and none keeps a `--restart_behavior` to apply at each requeue."""
    runs = []
    for index, run in enumerate(manifest.sweep.runs):
        kept = {name: value for name, value in run.flags.items() if name != "restart_behavior"}
        runs.append(replace(run, flags={**kept, **configs[index].settled}))
    return replace(manifest, sweep=replace(manifest.sweep, runs=runs))


def clear_old_runs(configs: Iterable[Checked]) -> None:
    """Do what `--restart_behavior` asks, for the first launch alone."""
    for config in configs:
        behavior = config.restart_behavior
        if behavior != "resume" and config.folder.exists():
            with contextlib.closing(RunDirectory(config.folder)) as directory:
                directory.inspect(behavior)
                directory.claim(behavior)


def difference(then: Sweep, description: Description) -> str | None:
    """Return the first way in which a sweep's file no longer gives the runs that were frozen."""
    now = description.sweep
    if len(now.runs) != len(then.runs):
        return f"it has {len(now.runs)} runs, not {len(then.runs)}"
    for old, new in zip(then.runs, now.runs, strict=True):
        ignored = {"restart_behavior"}
        if description.seeds_vary or "seed" not in new.flags:
            ignored.add("seed")
        if "pipeline" not in new.flags:  # the default was written down when it was frozen
            ignored.add("pipeline")
        for name in ("init_from", "dataset"):  # made absolute when they were frozen
            if len({Path(run.flags.get(name) or "").name for run in (old, new)}) == 1:
                ignored.add(name)
        if env_names.may_be_same(*(run.flags.get("env") or "" for run in (old, new))):
            ignored.update(("env", "env_folder"))  # likewise
        for name in sorted({*old.flags, *new.flags} - ignored):
            was, given = (run.flags.get(name, "not given") for run in (old, new))
            if was != given:
                return f"--{name} of {old.name!r} is {given!r}, and was {was!r}"
    return None
