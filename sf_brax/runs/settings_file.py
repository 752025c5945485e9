"""This file says where each setting of a run's last start came from. It never decides one."""

import json
import logging
from pathlib import Path
from typing import NamedTuple

from sf_brax.config.settings import Config
from sf_brax.envs.prepare import PreparedEnv
from sf_brax.envs.shape import Figure
from sf_brax.files import write_atomically
from sf_brax.runs.config_file import read_object
from sf_brax.runs.measures import measures_of
from sf_brax.settings.in_force import InForce, Setting, in_force

log = logging.getLogger(__name__)
NAME, _VERSION = "settings_in_force.json", 1


class Stored(NamedTuple):
    settings: InForce
    measures: list[Figure]  # by which the task says whether it is done


def _measure(name: str, over: str, unit: str, **goal: float | None) -> Figure:
    bounds = {side: None if x is None else float(x) for side, x in goal.items()}
    return Figure(str(name), str(over), str(unit), **bounds)


def read(run: Path) -> Stored:
    """Return what an older run lacks as empty, or raise a `ValueError` with a full sentence."""
    if (stored := read_object(run / NAME)) is None:
        return Stored({}, [])
    if stored.get("version") != _VERSION:
        raise ValueError(f"its format, version {stored.get('version')!r}, needs a newer sf_brax.")
    try:
        settings = {
            title: {
                name: Setting(x["value"], str(x["origin"]), bool(x["is_kept"]))
                for name, x in section.items()
            }
            for title, section in stored["settings"].items()
        }
        return Stored(settings, [_measure(**x) for x in stored["measures"]])
    except (KeyError, TypeError, ValueError, AttributeError):
        raise ValueError("its entries are damaged.") from None


def earlier(config: Config) -> InForce:
    """Return the settings of the start that this one resumes."""
    try:
        return read(config.folder).settings if config.run.restart_behavior == "resume" else {}
    except ValueError as error:
        log.warning("Earlier origins are unknown. Cannot use %s: %s", config.folder / NAME, error)
        return {}


def write(run: Path, config: Config, env: PreparedEnv) -> None:
    sections = in_force(config, env.defaults, earlier(config)).items()
    document = {
        "version": _VERSION,
        "settings": {title: {k: x._asdict() for k, x in each.items()} for title, each in sections},
        "measures": [measure._asdict() for measure in measures_of(env.shape)],
    }
    write_atomically(run / NAME, json.dumps(document, indent=1).encode() + b"\n")
