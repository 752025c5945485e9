"""A scene's objects are gathered from the robot's file, the task's other files, and its props."""

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from sf_brax.errors import UsageError, suggestion
from sf_brax.robots import objects
from sf_brax.robots.files import located, read_with_world
from sf_brax.robots.objects import MAX_OBJECTS, PRIMITIVES, Found, Rigid
from sf_brax.robots.robot import Robot
from sf_brax.robots.settings import RobotSettings, robot_settings
from sf_brax.robots.skeleton import bodies_below, find_base
from sf_brax.tasks.scene import OBJECTS, SIMPLE_SHAPES
from sf_brax.tasks.task import Prop, Task

KEEP = "scene.keep"
_SPIN_AND_ROLL = (0.005, 0.0001)  # MuJoCo's usual friction


def _mesh_file(prop: Prop) -> Path | None:
    return Path(prop.shape).expanduser() if Path(prop.shape).suffix else None


def files_of(task: Task) -> list[str]:
    if isinstance(task.scenery, str | os.PathLike):
        raise UsageError(f"A task's `scenery` is a list of files: write [{str(task.scenery)!r}].")
    meshes = filter(None, map(_mesh_file, task.objects.values()))
    return [os.path.expanduser(x) for x in (*meshes, *task.scenery)]


def _are_numbers(values: Any, counts: Sequence[int], above: float = -math.inf) -> bool:
    if not isinstance(values, Sequence | np.ndarray) or len(values) not in counts:
        return False
    return all(isinstance(x, Real) and above < float(x) < math.inf for x in values)


def _wanted(prop: Prop) -> str | None:
    """Return what the prop lacks, if anything."""
    if file := _mesh_file(prop):
        if file.suffix.lower() in (".xml", ".mjcf"):
            return "a primitive or a mesh. Name an MJCF file in the task's `scenery`"
        if not file.is_file():
            return f"the file {file}, which does not exist"
        if not _are_numbers(prop.size, (0, 1, 3), 0):
            return "a size of one or three positive factors, which scale its mesh"
    elif (count := PRIMITIVES.get(str(prop.shape))) is None:
        return f"a mesh's file for its shape, or one of {', '.join(PRIMITIVES)}"
    elif not (_are_numbers(prop.size, range(count, 4)) and min(prop.size[:count]) > 0):
        return f"a size of {count} positive numbers, as a {prop.shape} has in MuJoCo"
    if not (_are_numbers(prop.position, [3]) and _are_numbers(prop.orientation, [3])):
        return "three numbers for its position, and three for its orientation"
    if not _are_numbers([prop.mass or 1, prop.friction + 1e-9], [2], 0):
        return "a positive mass or None, and a friction of at least 0"
    return None


def rigid_of(name: str, prop: Prop) -> Rigid:
    if wanted := _wanted(prop):
        raise UsageError(f"The object {name!r} needs {wanted}.")
    shape, friction = _mesh_file(prop) or str(prop.shape), [prop.friction, *_SPIN_AND_ROLL]
    rigid = objects.made(name, shape, list(prop.size), prop.mass, friction=friction)
    rotation = Rotation.from_euler("xyz", prop.orientation, degrees=True).as_matrix()
    return dataclasses.replace(rigid, position=np.array(prop.position, float), rotation=rotation)


def _in_robots_file(task: Task, settings: RobotSettings) -> Found:
    if not (file := read_with_world(located(os.fspath(task.robot)), settings)):
        return Found({}, {})
    base = find_base(file.model, settings, task.walks)
    found = objects.objects_in(file.model, bodies_below(file.model, base))
    # An arm is turned with its surroundings. A robot that walks is put upright among them.
    angles = np.multiply(settings.orientation, not task.walks)
    turn = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
    turned = {name: rigid.turned(turn) for name, rigid in found.objects.items()}
    return Found(turned, {**file.unread, **found.unusable})


def _in_scenery(file: str | os.PathLike[str]) -> Found:
    if not (path := Path(file).expanduser().absolute()).is_file():
        raise UsageError(f"The task's scenery {path} does not exist.")
    if not (read := read_with_world(path, RobotSettings())):
        raise UsageError(f"The task's scenery {path} must be an MJCF file.")
    found = objects.objects_in(read.model)
    return Found(found.objects, {**read.unread, **found.unusable})


def _check_names(patterns: Sequence[str], found: Found) -> None:
    for name in (x for x in patterns if x != "*" and not objects.chosen(found, [x])[0]):
        why = f" It is left out, as {found.unusable[name]}." if name in found.unusable else ""
        raise UsageError(
            f"{KEEP} names {name!r}, which is no object of the robot's file."
            f"{why or suggestion(name, found.objects)}"
        )


def _patterns(task: Task, given: Mapping[str, Any]) -> list[str]:
    """A walker's file may hold a course that was not meant for this task."""
    patterns = given.get(KEEP, [] if task.walks else ["*"])
    if not (isinstance(patterns, list) and all(isinstance(x, str) for x in patterns)):
        raise UsageError(f'{KEEP} must be a list of names, such as ["table"] or ["*"].')
    return patterns


def _gathered(
    own: dict[str, Rigid], sources: list[tuple[Found, list[str]]]
) -> tuple[dict[str, Rigid], list[str]]:
    """Return the objects, and notes on them. The task's own replace those of files, by name."""
    from_files: dict[str, Rigid] = {}
    notes = []
    for found, patterns in sources:
        kept, left_out = objects.chosen(found, patterns)
        notes += left_out + [f"The task's own {x} replaces the file's" for x in kept if x in own]
        for name in (name for name in kept if name in from_files):
            raise UsageError(f"Two files have an object named {name!r}. Rename one of them.")
        from_files |= {name: rigid for name, rigid in kept.items() if name not in own}
    if len(every := own | from_files) > MAX_OBJECTS:
        raise UsageError(
            f"The scene has {len(every)} objects, and may have {MAX_OBJECTS}. Name those of the "
            f"robot's file that the task needs in {KEEP}."
        )
    listed = ", ".join(f"{k} ({'free' if x.is_free else 'fixed'})" for k, x in every.items())
    return every, [f"The scene's objects are {listed}"] * bool(every) + notes


def furnished(
    task: Task, given: Mapping[str, Any], robot: Robot, assets: Mapping[str, Any]
) -> tuple[Robot, Mapping[str, Any]]:
    """Add the objects to the assets, and what became of them to the robot's report."""
    props = {name: rigid_of(name, prop) for name, prop in task.objects.items()}
    sources, changes = [(_in_scenery(file), ["*"]) for file in task.scenery], robot.changes
    if patterns := _patterns(task, given):
        _check_names(patterns, beside := _in_robots_file(task, robot_settings(given)))
        sources.insert(0, (beside, patterns))
        changes = tuple(x for x in changes if not x.startswith(objects.LEFT_OUT))
    every, notes = _gathered({**assets.get(OBJECTS, {}), **props}, sources)
    if every and SIMPLE_SHAPES not in assets:
        # A policy would learn to push them with balls that the real robot lacks.
        assets = {**assets, "settings": {"robot.shapes": "original", **assets.get("settings", {})}}
    robot = dataclasses.replace(robot, changes=(*changes, *notes))
    return robot, {**assets, OBJECTS: every} if every else assets
