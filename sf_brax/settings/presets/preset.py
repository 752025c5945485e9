"""A preset lists the tables that an env's runs apply, by name and in order."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Table = dict[str, Any]  # changes to the defaults, by flag name


class Preset(NamedTuple):
    tuned: tuple[str, ...] = ()
    reference: tuple[str, ...] = ()  # for --preset=reference
    gpu: tuple[str, ...] = ()  # these follow `tuned` in a run on a GPU
    kind: str = ""  # an algorithm's own presets may have a table for each kind of env


def curriculum(marks: Mapping[str, Sequence[tuple[float, Any]]], stretch: int = 1) -> Table:
    """Schedule parameters by millions of frames. No policy is the best until all have arrived."""
    unit = stretch * 10**6
    points = {name: [[round(at * unit), x] for at, x in each] for name, each in marks.items()}
    last = max(each[-1][0] for each in points.values())
    return {"env_schedule": json.dumps(points, sort_keys=True), "save_best_after": last}
