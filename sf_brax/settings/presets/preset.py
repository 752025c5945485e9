"""A preset lists the tables that an env's runs apply, by name and in order."""

from typing import Any, NamedTuple

Table = dict[str, Any]  # changes to the defaults, by flag name


class Preset(NamedTuple):
    tuned: tuple[str, ...] = ()
    reference: tuple[str, ...] = ()  # for --preset=reference
    gpu: tuple[str, ...] = ()  # these follow `tuned` in a run on a GPU
    kind: str = ""  # an algorithm's own presets may have a table for each kind of env
