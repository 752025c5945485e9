"""From a `Task` and the user's settings to its env, and to its preset."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sf_brax.envs.arguments import Constants, dotted
from sf_brax.envs.source import Preset
from sf_brax.envs.sources import configs
from sf_brax.envs.sources.tasks import presets
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError
from sf_brax.robots.inference import load_robot
from sf_brax.robots.report import report
from sf_brax.robots.robot import Robot
from sf_brax.robots.settings import GROUP, robot_settings
from sf_brax.robots.standing import stand
from sf_brax.tasks import Observation, Reward, Task, terrain
from sf_brax.tasks.env import TaskEnv
from sf_brax.tasks.observing import Observer
from sf_brax.tasks.settings import STRUCTURAL, check_bounds, defaults_for


@dataclass(frozen=True)
class Settled:
    robot: Robot
    usual: dict[str, Any]  # the settings without `--env_kwargs`
    typed: dict[str, Any]
    shapes: str
    report: str


def _check_tables(task: Task, name: str) -> None:
    kinds = {"observations": Observation, "privileged": Observation, "rewards": Reward}
    for table, kind in kinds.items():
        for key, entry in getattr(task, table).items():
            if not isinstance(entry, kind):
                raise UsageError(
                    f"{name}: {table}[{key!r}] must be a {kind.__name__}(function, ...)."
                )
    if not (task.observations and task.rewards):
        raise UsageError(f"{name} needs at least one of `observations` and one of `rewards`.")
    if both := task.observations.keys() & task.privileged.keys():
        raise UsageError(
            f"{name}: the critic sees {min(both)!r} anyway. Drop it from `privileged`."
        )


def _others(given: dict[str, Any], name: str, defaults: dict[str, Any]) -> dict[str, Any]:
    return configs.checked(
        name, {k: x for k, x in given.items() if not k.startswith(GROUP)}, defaults
    )


def settle(task: Task, spec: EnvSpec, visuals: bool = False) -> Settled:
    """Reads the robot, and refuses one that does not stand."""
    _check_tables(task, name := spec.short_name)
    own, typed = dotted(task.settings), dotted(spec.kwargs)
    check_bounds(own | typed)
    choices = robot_settings(own | typed)
    robot = load_robot(os.fspath(task.robot), choices, task.walks, visuals)
    defaults = defaults_for(task, robot)
    usual, typed = defaults | _others(own, name, defaults), _others(typed, name, defaults)
    timestep = (usual | typed)["control.seconds"] / (usual | typed)["control.substeps"]
    stood = stand(robot, timestep) if robot.floats else None
    if stood and stood.problem and choices.must_stand:
        raise UsageError(
            f"{robot.path.name} does not stand: {stood.problem}. To train it all the same, set "
            "robot.must_stand to false."
        )
    text = report(robot, stood, choices.shapes == "simple")
    return Settled(robot, usual, typed, choices.shapes, text)


def preset_of(task: Task, spec: EnvSpec) -> Preset:
    """What the robot and the ground add to the tuned preset."""
    settled = settle(task, spec)
    is_rough = terrain.kind_of(settled.usual | settled.typed) != "flat"
    values: Preset = {"symmetry": Observer(task, settled.robot, is_rough).is_symmetric}
    values |= presets.BIPED if len(settled.robot.legs) == 2 else {}
    return values | (presets.ROUGH if is_rough else {}) | dict(task.preset)


def env_of(task: Task, spec: EnvSpec, inputs: Constants) -> TaskEnv:
    settled = settle(task, spec, inputs.for_drawing)
    fixed = {k: x for k, x in (settled.usual | settled.typed).items() if k.startswith(STRUCTURAL)}
    free = [
        {k: x for k, x in part.items() if k not in fixed} for part in (settled.usual, settled.typed)
    ]
    course = terrain.course_of(fixed, Path.cwd())
    shapes = spec.physics if spec.physics == "mujoco" else settled.shapes
    env = TaskEnv(task, settled.robot, course, inputs.arguments(*free) | fixed, shapes)
    env.report = settled.report
    return env
