"""A bundle says which task its policy was trained on, without any of the user's paths."""

from pathlib import PurePath
from typing import Any

from sf_brax.envs.arguments import dotted
from sf_brax.envs.registry import source_of
from sf_brax.envs.sources.tasks.source import BuiltInTask
from sf_brax.envs.spec import EnvSpec
from sf_brax.robots.settings import GROUP
from sf_brax.tasks.kinds import VELOCITY
from sf_brax.tasks.records import MAP

MESH_FOLDER = "robot.mesh_folder"
PATHS = (MAP, MESH_FOLDER)  # the settings that name files


def task_origin(spec: EnvSpec, experiment: str) -> dict[str, Any] | None:
    """Return policy.json's `task`. It is None unless a task file can describe the env."""
    record = spec.task
    source = source_of(spec.name)
    walks = isinstance(source, BuiltInTask) and source.kind == VELOCITY
    if not (record and record.robot_file and walks):
        return None
    given = {**record.settings, **record.robot_settings, **record.kwargs, **dotted(spec.kwargs)}
    settings = {k: x for k, x in given.items() if k in record.settings or k.startswith(GROUP)}
    if record.has_first_rules:
        settings["robot.driven"] = record.wiring["driven"]
    for name in PATHS:
        if settings.get(name):
            settings[name] = PurePath(settings[name]).name
    robot = PurePath(record.robot_file).name
    return {"robot": robot, "experiment": experiment, "settings": settings}
