"""This module lists the settings in force, the env's own included, each with its origin."""

import fnmatch
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sf_brax.config.settings import OPTIONS, TYPED, Config
from sf_brax.config.task_record import TaskRecord
from sf_brax.envs import schedule
from sf_brax.envs.arguments import combined, dotted
from sf_brax.envs.registry import source_of
from sf_brax.envs.sources.tasks.task_file import is_task_file, read_task_file
from sf_brax.robots.settings import GROUP, MOTOR_SETTINGS
from sf_brax.settings.algorithm import algorithm_spec
from sf_brax.settings.saved import ORIGIN as SAVED

FLAGS, ENV, ROBOT, SCHEDULE = "flags", "env", "robot", "schedule"
_RECORDED, _INFERRED = "the checkpoint", "the robot's file, or inferred from it"
_BY_JOINT = tuple(GROUP + name for name in ("pose", *MOTOR_SETTINGS))
_ROBOT_FILE = f"{GROUP}file"
_ITEMISED = ("env_kwargs", "env_schedule")  # their entries are listed one by one


class Setting(NamedTuple):
    value: Any
    origin: str  # completes "From ..."
    is_kept: bool = False  # whether that was at an earlier start of the run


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
        return origins | dict.fromkeys(names, f"the file {Path(file).name}")
    return origins | {_ROBOT_FILE: "--env" if source.prefix else "the task"}


def _winner(name: str, given: Mapping[str, Any]) -> str:
    """Return the given setting that decides one joint's: the longest that matches, if any."""
    setting = ".".join(name.split(".")[:2])
    keys = [key for key in given if key in (name, setting) or fnmatch.fnmatchcase(name, key)]
    return max(reversed(keys), key=len, default="")


def _robot(record: TaskRecord, origins: Mapping[str, str], earlier: Section) -> Section:
    """A checkpoint lists only some settings of its robot. An earlier start may know the rest."""
    wired = record.wiring.get("joints", {})
    values = {_ROBOT_FILE: record.robot_file} | dict(record.inferred)
    if not record.inferred:
        values |= {k: x.value for k, x in earlier.items() if k not in values}
        for name in _BY_JOINT:
            column = name.removeprefix(GROUP)
            values |= {f"{name}.{k}": x[column] for k, x in wired.items() if column in x}
    given = {k: x for k, x in record.robot_settings.items() if k.startswith(GROUP)}
    values |= {k: x for k, x in given.items() if not k.startswith(_BY_JOINT)}
    section, usual = Section(), _RECORDED if record.stated is None else _INFERRED
    for name, value in values.items():
        key = _winner(name, given) if name.startswith(_BY_JOINT) else name
        section[name] = Setting(value, origins.get(key, usual))
    return section


def _of_env(config: Config, defaults: Mapping[str, Any], earlier: InForce) -> InForce:
    kwargs, record = json.loads(config.env.env_kwargs), config.env.task
    origins = dict.fromkeys(dotted(kwargs), _flag_origin(config, "env_kwargs"))
    if record is None:
        values, usual, robot = dotted(combined(defaults, kwargs)), "the env's defaults", Section()
    else:
        origins = _stated(config.env.env, record) | origins
        values = {**record.settings, **record.robot_settings, **record.kwargs}
        values = {name: x for name, x in values.items() if not name.startswith(GROUP)}
        usual = _RECORDED if record.stated is None else "the task's defaults"
        robot = _robot(record, origins, earlier.get(ROBOT, {}))
    env = {name: Setting(values[name], origins.get(name, usual)) for name in sorted(values)}
    return {ENV: env, ROBOT: robot}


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
