"""This module lists the settings in force, the env's own included, each with its origin."""

import fnmatch
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sf_brax.config.settings import OPTIONS, TYPED, Config
from sf_brax.config.task_record import TaskRecord
from sf_brax.config.told import TOLD
from sf_brax.envs import schedule
from sf_brax.envs.arguments import combined, dotted
from sf_brax.envs.registry import source_of
from sf_brax.envs.sources.tasks.task_file import is_task_file, read_task_file
from sf_brax.robots.settings import GROUP, MOTOR_SETTINGS, RobotSettings
from sf_brax.settings.algorithm import algorithm_spec
from sf_brax.settings.saved import ORIGIN as SAVED

FLAGS, ENV, ROBOT, SCHEDULE = "flags", "env", "robot", "schedule"
_RECORDED, _INFERRED = "the checkpoint", "the robot's file, or inferred"
_USUAL, _FILE = "the task's defaults", "the file "
_NEVER_INFERRED = ("orientation", "shapes", "self_collision", "mend_inertia", "must_stand")
_BY_JOINT = tuple(GROUP + name for name in ("pose", *MOTOR_SETTINGS))
_ROBOT_FILE = f"{GROUP}file"
_ITEMISED = ("env_kwargs", "env_schedule")  # their entries are listed one by one


class Setting(NamedTuple):
    value: Any
    origin: str  # completes "From ..."
    is_kept: bool = False  # whether that was at an earlier start of the run

    @property
    def is_from_task_file(self) -> bool:
        return self.origin.startswith(_FILE)


Section = dict[str, Setting]
InForce = dict[str, Section]


def _flags(config: Config) -> Section:
    """Leave out the flags of other algorithms, and those whose switch is off."""
    spec, values = algorithm_spec(config.loss.algo), config.to_json_values()
    return {
        name: Setting(values[name], config.origins[name])
        for name, option in OPTIONS.items()
        if spec.takes(option) and name not in _ITEMISED and values.get(option.needs or "", True)
    }


def _flag_origin(config: Config, flag: str) -> str:
    return f"--{flag}" if (origin := config.origins[flag]) == TYPED else origin


def _stated(env: str, record: TaskRecord) -> dict[str, str]:
    """Return the origins of what a task sets itself, in its code or in its file."""
    if record.stated is None:
        return {}
    origins, source = dict.fromkeys(record.stated, "the task"), source_of(env)
    if is_task_file(file := source.file_of(env)) and os.path.isfile(file):
        names = [_ROBOT_FILE, *read_task_file(Path(file))[1]]
        return origins | dict.fromkeys(names, _FILE + Path(file).name)
    return origins | {_ROBOT_FILE: "--env" if source.prefix else "the task"}


def _winner(name: str, given: Mapping[str, Any]) -> str:
    """Return the given setting that decides one joint's: the longest that matches, if any."""
    setting = ".".join(name.split(".")[:2])
    keys = [key for key in given if key in (name, setting) or fnmatch.fnmatchcase(name, key)]
    return max(reversed(keys), key=len, default="")


def _found(record: TaskRecord, earlier: InForce) -> dict[str, Any]:
    """Return what the files came to. A checkpoint has some of it, and an earlier start the rest."""
    if record.inferred:
        return dict(record.inferred)
    before = earlier.get(ENV, {}) | earlier.get(ROBOT, {})
    values = {
        name: x.value
        for name, x in before.items()
        if x.origin in (_INFERRED, _RECORDED) or name.startswith(_BY_JOINT)
    }
    for name in _BY_JOINT:
        column, wired = name.removeprefix(GROUP), record.wiring.get("joints", {})
        values |= {f"{name}.{k}": x[column] for k, x in wired.items() if column in x}
    return values


def _is_idle(name: str, values: Mapping[str, Any]) -> bool:
    """Flat ground reads none of the terrain's sizes."""
    is_flat = values.get("terrain.kind") == "flat" and not values.get("terrain.map")
    return is_flat and name.startswith("terrain.") and name != "terrain.kind"


def _of_task(record: TaskRecord, origins: Mapping[str, str], earlier: InForce) -> Section:
    found, given = _found(record, earlier), {**record.robot_settings, **record.kwargs}
    values = {_ROBOT_FILE: record.robot_file} | found
    for name in _NEVER_INFERRED:
        values.setdefault(GROUP + name, getattr(RobotSettings, name))
    values |= {k: x for k, x in {**record.settings, **given}.items() if not k.startswith(_BY_JOINT)}
    section = Section()
    for name, value in values.items():
        key = _winner(name, given) if name.startswith(_BY_JOINT) else name
        usual = _RECORDED if record.stated is None else _INFERRED if name in found else _USUAL
        if name not in TOLD and (name in origins or not _is_idle(name, values)):
            section[name] = Setting(value, origins.get(key, usual))
    return section


def _of_env(config: Config, defaults: Mapping[str, Any], earlier: InForce) -> InForce:
    kwargs, record = json.loads(config.env.env_kwargs), config.env.task
    origins = dict.fromkeys(dotted(kwargs), _flag_origin(config, "env_kwargs"))
    if record is None:
        values = dotted(combined(defaults, kwargs)).items()
        both = {name: Setting(x, origins.get(name, "the env's defaults")) for name, x in values}
    else:
        both = _of_task(record, _stated(config.env.env, record) | origins, earlier)
    robot = {name: x for name, x in both.items() if record and name.startswith(GROUP)}
    return {ENV: {name: both[name] for name in sorted(both.keys() - robot)}, ROBOT: robot}


def _traced(now: Setting, before: Setting | None) -> Setting:
    """A value that a resume inherits keeps the origin that it had, unless it was edited since."""
    if before and now.origin in (SAVED, _RECORDED):
        is_same = json.dumps(before.value) == json.dumps(now.value)
        return before._replace(is_kept=True) if is_same else now
    return now


def in_force(config: Config, defaults: Mapping[str, Any], earlier: InForce) -> InForce:
    """`defaults` are of the arguments of an env that is no task. `earlier` is the last start's."""
    origin = _flag_origin(config, "env_schedule")
    scheduled = {name: Setting(x, origin) for name, x in schedule.points_of(config).items()}
    sections = {FLAGS: _flags(config), **_of_env(config, defaults, earlier), SCHEDULE: scheduled}
    return {
        title: {name: _traced(x, earlier.get(title, {}).get(name)) for name, x in section.items()}
        for title, section in sections.items()
    }
