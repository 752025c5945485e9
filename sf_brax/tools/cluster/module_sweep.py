"""A sweep from a Python module that has Sample Factory's `RUN_DESCRIPTION`."""

import importlib
import re
import runpy
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from sf_brax.errors import UsageError
from sf_brax.extras import require
from sf_brax.tools.cluster.sweep import (
    TRAINER,
    Description,
    Flags,
    Sweep,
    SweepRun,
    as_flags,
    check_count,
    experiment_runs,
)


def _load(source: str) -> Any:
    try:
        if Path(source).is_file():
            names = runpy.run_path(source)
        else:
            names = vars(importlib.import_module(source.removesuffix(".py")))
    except Exception as error:  # the module is the user's, and may raise anything
        missing = (error.name or "") if isinstance(error, ModuleNotFoundError) else ""
        if missing.split(".")[0] in ("sample_factory", "sf_examples"):
            require("sample-factory", "A sweep with a RUN_DESCRIPTION")
        if missing and source.startswith(missing):
            raise UsageError(f"--run={source} is not a file, a module or a sweep.") from None
        raise UsageError(f"Cannot import {source}: {type(error).__name__}: {error}") from None
    if not hasattr(names.get("RUN_DESCRIPTION"), "experiments"):
        raise UsageError(f"{source} must set RUN_DESCRIPTION to a Sample Factory RunDescription.")
    return names["RUN_DESCRIPTION"]


def _command_flags(command: str) -> Flags:
    """Return the flags that make this trainer do what the command asks for."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise UsageError(f"Cannot read the command {command!r}: {error}.") from None
    start = next((i for i, word in enumerate(words) if word.startswith("--")), len(words))
    match = re.fullmatch(r"\S*python[\d.]*(?: -u)?(?: -m)? (\S+)", " ".join(words[:start]))
    program = match[1] if match else ""
    is_sample_factory = re.search(r"(^|[./])train_brax(\.py)?$", program)
    if not is_sample_factory and program != TRAINER:
        raise UsageError(
            f"Cannot launch {command!r}. A command must start with `python -m {TRAINER}` or "
            "`python -m sf_examples.brax.train_brax`."
        )
    values: dict[str, list[str]] = {"preset": ["reference"]} if is_sample_factory else {}
    current: list[str] = []
    for word in words[start:]:
        if word.startswith("--"):
            name, *current = word[2:].split("=", 1)
            values[name] = current
        else:
            current.append(word)
    flags = as_flags({name: " ".join(given) for name, given in values.items()})
    return {name: text if values[name] else None for name, text in flags.items()}


def read_module(source: str, suffix: str) -> Description:
    description = _load(source)
    check_count(sum(len(experiment.params) for experiment in description.experiments))
    runs: list[SweepRun] = []
    axes: set[str] = set()
    variables = {}
    for experiment in description.experiments:
        flags, points = _command_flags(experiment.cmd), experiment.params
        named = description.customize_experiment_name
        group = experiment_runs(str(experiment.base_name), suffix, flags, points, named)
        own = {str(name): str(value) for name, value in (experiment.env_vars or {}).items()}
        runs += [replace(run, variables=sorted(own)) for run in group]
        axes.update(*points)
        variables[group[0].group] = own
    sweep = Sweep(str(description.run_name), suffix, runs)
    return Description(sweep, frozenset(axes), variables, seeds_vary=True)
