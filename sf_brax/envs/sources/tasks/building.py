"""A `Task` and the user's files make a record, and the record makes an env."""

import dataclasses
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sf_brax import synonyms
from sf_brax.config.settings import OPTIONS
from sf_brax.config.task_record import TaskRecord, scene_digest
from sf_brax.config.told import TOLD
from sf_brax.envs.arguments import Constants, dotted
from sf_brax.envs.source import Brought
from sf_brax.envs.sources import configs
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError
from sf_brax.physics.seam import physics_for
from sf_brax.robots import stored
from sf_brax.robots.files import is_gone
from sf_brax.robots.inference import load_robot, with_looks
from sf_brax.robots.motors import overridden
from sf_brax.robots.report import report
from sf_brax.robots.robot import Robot
from sf_brax.robots.settings import GROUP, RobotSettings, robot_settings
from sf_brax.robots.skeleton import Floats
from sf_brax.robots.standing import stand
from sf_brax.tasks import Task, records, terrain
from sf_brax.tasks.earlier import as_first_released
from sf_brax.tasks.env import TaskEnv
from sf_brax.tasks.furnishing import KEEP, files_of, furnished, rigid_of
from sf_brax.tasks.observing import Observer
from sf_brax.tasks.records import MAP, SCENE
from sf_brax.tasks.scene import OBJECTS, SIMPLE_SHAPES, Scene
from sf_brax.tasks.settings import STRUCTURAL, check_bounds, pace_of
from sf_brax.tasks.usual import CONTROL_SECONDS, check, completed, defaults_for

_RUNNING = 1.5  # times the usual top speed
_STRETCHED = ("train_for_env_steps", "anneal_half_life")  # by a loader's effort
_WIRED = ("pose", "kp", "kd", "torque_limit", "action_scale")


def _is_read(task: Task, name: str) -> bool:
    """Return whether a setting is read with the files, and so has no default."""
    names = (KEEP, *(task.loader.names if task.loader else ()))
    return name in names or name.startswith((GROUP, *(f"{x}." for x in names)))


def _elsewhere(key: str) -> str | None:
    """Return the robot's setting, or the flag, that another trainer's dotted name stands for."""
    group, *_ = parts = key.split(".")
    for part in parts if group not in ("random", "rewards") else ():
        ours = synonyms.OURS.get(part, part if group == "control" else "")
        if ours in vars(RobotSettings()):
            return GROUP + ours
        if ours in OPTIONS:
            return f"the flag --{ours}"
    return None


def _others(task: Task, given: dict[str, Any], name: str, usual: dict[str, Any]) -> dict[str, Any]:
    rest = {k: x for k, x in given.items() if not _is_read(task, k)}
    for key in rest:
        if key not in usual and (ours := _elsewhere(key)):
            raise UsageError(f"{name} has no setting {key!r}. Did you mean {ours}?")
    return configs.checked(name, rest, usual)


def _wiring(robot: Robot) -> dict[str, Any]:
    joints = {
        joint.name: {name: float(getattr(motor, name)) for name in _WIRED}
        | {"kind": motor.kind, "axis": joint.axis.tolist()}
        | {"range": [x if math.isfinite(x) else None for x in joint.limits]}
        for joint, motor in zip(robot.joints, robot.motors.values(), strict=True)
    }
    return {"joints": joints, "driven": [robot.joints[k].name for k in robot.driven]}


def _loaded(
    task: Task, settings: dict[str, Any], given: dict[str, Any], earlier: TaskRecord
) -> tuple[Robot, Mapping[str, Any]]:
    """Load the robot and the assets. A run's own copy stands in for a file that is gone."""
    file, others = os.fspath(task.robot), task.loader.files(given) if task.loader else []
    is_missing = is_gone(file) or not all(map(os.path.exists, [*others, *files_of(task)]))
    if earlier.scene and is_missing and given == earlier.robot_settings:
        return stored.from_bytes(earlier.scene)[0], stored.assets_of(earlier.scene)
    if task.loader:
        usual = {"control.seconds": CONTROL_SECONDS}
        return furnished(task, given, *task.loader.load(file, usual | settings | given))
    robot = load_robot(file, robot_settings(given), task.walks, False, earlier.has_first_rules)
    return furnished(task, given | ({KEEP: []} if earlier.has_first_rules else {}), robot, {})


def _height_map(name: str, earlier: TaskRecord) -> Floats | None:
    """Load the height map. A run's own copy stands in for a file that is gone."""
    path = os.path.abspath(os.path.expanduser(name))
    if earlier.scene and path in earlier.files and not os.path.exists(path):
        return stored.from_bytes(earlier.scene)[1]
    return terrain.read_map(Path(path)) if name else None


def _scene_of(robot: Robot, assets: Mapping[str, Any]) -> Scene:
    return Scene(robot, objects=assets.get(OBJECTS, {}), assets=assets)


def _stretched(preset: dict[str, Any], effort: float) -> dict[str, Any]:
    frames = {x: int(round(preset[x] * effort, -5)) for x in _STRETCHED if x in preset}
    return preset if effort == 1 else preset | frames


def record_of(task: Task, spec: EnvSpec) -> TaskRecord:
    """Read the robot and the ground, and refuse a robot that does not stand."""
    check(task, name := spec.short_name)
    own, kwargs, earlier = dotted(task.settings), dotted(spec.kwargs), spec.task or TaskRecord()
    check_bounds(own | kwargs)
    for setting in task.loader.names if task.loader else ():
        if not records.shapes_scene(setting):  # or a cached scene would hide a change to it
            raise UsageError(f"{name}: name the loader's setting {SCENE}{setting}, not {setting}.")
    if records.is_fixed(earlier, kwargs):
        return earlier.with_changes(kwargs=kwargs)
    given = {k: x for k, x in (own | kwargs).items() if _is_read(task, k)}
    if task.objects and not task.loader:  # records have always named it for these
        given.setdefault("robot.shapes", "original")
    robot, assets = _loaded(task, own | kwargs, given, earlier)
    choices = robot_settings({**assets.get("settings", {}), **given})
    defaults = (as_first_released if earlier.has_first_rules else defaults_for)(task, robot)
    usual = defaults | _others(task, own, name, defaults)
    settings = usual | _others(task, kwargs, name, defaults)
    timestep = settings["control.seconds"] / settings["control.substeps"]
    also_simple = choices.shapes == "simple" and not earlier.has_first_rules
    stood = stand(robot, timestep, also_simple=also_simple) if robot.floats else None
    if stood and choices.must_stand:
        stood.refuse_if_fallen(robot)
    scene = stored.to_bytes(robot, _height_map(settings.get(MAP, ""), earlier), assets)
    has_own_shapes = choices.shapes == "simple" and SIMPLE_SHAPES in assets  # its notes say which
    return TaskRecord(
        env=spec.name,
        robot_file=os.path.abspath(task.robot) if Path(task.robot).suffix else str(task.robot),
        robot_settings=given,
        settings=usual,
        kwargs=kwargs,
        wiring=_wiring(robot),
        report=report(robot, stood, "original" if has_own_shapes else choices.shapes),
        has_first_rules=earlier.has_first_rules,
        digest=scene_digest(scene),
        scene=scene,
        stated=tuple(own),
        inferred=task.loader.resolved(_scene_of(robot, assets)) if task.loader else {},
    )


def preset_of(task: Task, record: TaskRecord) -> Brought:
    """Return what the robot and the ground add to the tuned preset."""
    robot, height_map = stored.from_bytes(record.scene)
    settings = records.settings_of(record)
    is_rough = height_map is not None or settings.get("terrain.kind", "flat") != "flat"
    is_fast = robot.floats and max(settings.get("commands.forward", [0])) > _RUNNING * pace_of(
        robot
    )
    values: dict[str, Any] = {"symmetry": Observer(completed(task, is_rough), robot).is_symmetric}
    has_joint_actions = not task.action or task.action.size(robot) == len(robot.driven)
    if has_joint_actions and np.any(robot.action_gains != 1):
        values["action_gain"] = robot.action_gains.round(6).tolist()
    applies = {"task_biped": len(robot.legs) == 2, "task_fast": is_fast, "task_rough": is_rough}
    tables = tuple(name for name in applies if applies[name])
    scene = _scene_of(robot, stored.assets_of(record.scene))
    effort = task.loader.effort(scene) if task.loader else 1
    own, on_gpu = (
        _stretched({name: x(robot) if callable(x) else x for name, x in preset.items()}, effort)
        for preset in (task.preset, task.gpu_preset)
    )
    return Brought(values | own, record, tables, on_gpu)


def _recorded(task: Task, spec: EnvSpec) -> tuple[TaskRecord, dict[str, Any]]:
    """Return the spec's record, or else one from the files, and the kwargs it has yet to take."""
    if spec.task and spec.task.scene:
        check(task, spec.short_name)
        return spec.task, spec.kwargs
    record = record_of(task, spec)
    if spec.task:
        records.refuse_rewiring(spec.task, record)
    others = _others(task, dict(record.kwargs), spec.short_name, dict(record.settings))
    return record, {name: value for name, value in others.items() if name != MAP}


def env_of(task: Task, spec: EnvSpec, inputs: Constants) -> TaskEnv:
    """Build the task's env. Only its terms are read, unless the spec has no scene."""
    record, kwargs = _recorded(task, spec)
    (robot, height_map), changes = stored.from_bytes(record.scene), robot_settings(kwargs)
    robot = dataclasses.replace(robot, motors=overridden(dict(robot.motors), changes))
    assets = stored.assets_of(record.scene)
    choices = robot_settings({**assets.get("settings", {}), **record.robot_settings, **kwargs})
    if inputs.for_drawing:
        robot = with_looks(robot, record.robot_file, choices)
    if MAP in kwargs:
        height_map = _height_map(kwargs[MAP], TaskRecord())
    usual = as_first_released(task, robot) | dict(record.settings) | TOLD
    fixed = {k: x for k, x in (usual | kwargs).items() if k.startswith(STRUCTURAL)}
    free = [{k: x for k, x in part.items() if k not in fixed} for part in (usual, kwargs)]
    objects = dict(assets.get(OBJECTS, {}))  # an older run stores none
    objects |= {name: rigid_of(name, x) for name, x in task.objects.items() if name not in objects}
    scene = Scene(robot, terrain.course_of(fixed, height_map), objects, assets)
    task, settings = completed(task, bool(scene.course)), inputs.will_pass(*free) | fixed
    physics = physics_for(spec.physics, spec.contact_budget)
    env = TaskEnv(task, scene, settings, physics, choices.shapes)
    env.report = record.report
    return env
