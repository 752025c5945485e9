"""A sweep from a TOML file: a name, the flags of every run, and a grid."""

import itertools
import math
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any

from sf_brax.errors import UsageError, suggestion
from sf_brax.tools.cluster.sweep import (
    TRAINER,
    WORLD_MODEL,
    Description,
    Sweep,
    as_flags,
    check_count,
    experiment_runs,
)
from sf_brax.tools.cluster.text_file import read_text

_KEYS = ("name", "module", "flags", "grid")


def read_toml(path: Path, suffix: str) -> Description:
    text = read_text(path)
    try:
        return _interpret(tomllib.loads(text), path.stem, suffix)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None
    except ValueError as error:
        raise UsageError(f"In {path}: {error}") from None


def _interpret(document: dict[str, Any], default_name: str, suffix: str) -> Description:
    for key in document:
        if key not in _KEYS:
            hint = suggestion(key, _KEYS) or " Flags go under [flags] or [grid]."
            raise UsageError(f"Unknown key {key!r}.{hint}")
    name = document.get("name", default_name)
    flags, grid = document.get("flags", {}), document.get("grid", {})
    if not isinstance(name, str):
        raise UsageError(f"name must be text in quotes, not {name!r}.")
    if not (isinstance(flags, dict) and isinstance(grid, dict)):
        raise UsageError("flags and grid must be tables, headed [flags] and [grid].")
    for axis, values in grid.items():
        if not isinstance(values, list) or not values:
            raise UsageError(f"{axis} in [grid] must be a list of values, not {values!r}.")
        if axis in flags:
            raise UsageError(f"{axis} is in both [flags] and [grid]. Keep one.")
    if (module := document.get("module", TRAINER)) not in (TRAINER, WORLD_MODEL):
        raise UsageError(f'module must be "{TRAINER}" or "{WORLD_MODEL}", not {module!r}.')
    check_count(math.prod(map(len, grid.values())))
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    runs = [
        replace(run, module=module)
        for run in experiment_runs(name, suffix, as_flags(flags), points)
    ]
    return Description(Sweep(name, suffix, runs), frozenset(grid))
