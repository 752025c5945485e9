"""A task's world holds the robot, the ground, and any objects."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import mujoco
import numpy as np

from sf_brax.errors import UsageError
from sf_brax.robots.robot import Robot
from sf_brax.tasks.task import Prop
from sf_brax.tasks.terrain import Course

_SHAPES, _COLOUR = ("box", "sphere", "capsule"), (0.9, 0.5, 0.1, 1)


def _add_object(spec: mujoco.MjSpec, name: str, prop: Prop) -> None:
    """It touches the ground, the robot and the other objects."""
    if prop.shape not in _SHAPES or len(prop.position) != 3 or not 0 < len(prop.size) <= 3:
        raise UsageError(f"The object {name!r} needs a size, a position and one of {_SHAPES}.")
    body = spec.worldbody.add_body(name=name, pos=prop.position)
    geom = body.add_geom(type=getattr(mujoco.mjtGeom, f"mjGEOM_{prop.shape.upper()}"), rgba=_COLOUR)
    geom.size[: len(prop.size)], geom.friction[0] = prop.size, prop.friction
    if prop.mass:
        geom.mass = prop.mass
        body.add_freejoint()
        spec.keys[0].qpos = np.r_[spec.keys[0].qpos, prop.position, 1, 0, 0, 0]


@dataclass(frozen=True, eq=False)
class Scene:
    """In its models the robot's bodies and joints come first, and then the objects'."""

    robot: Robot
    course: Course | None = None  # the ground is flat without one
    objects: Mapping[str, Prop] = field(default_factory=dict)
    assets: Mapping[str, Any] = field(default_factory=dict)  # from the task's loader

    def spec(self, timestep: float, shapes: str | None = None) -> mujoco.MjSpec:
        """The robot has its file's shapes, unless `shapes` names those on which it trains."""
        heights = self.course.heights if self.course else None
        if shapes:
            spec = self.robot.training_spec(heights, timestep, shapes)
        else:
            spec = self.robot.original_spec(heights, timestep)
        if self.objects:  # the robot's links state their own inertias
            spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_AUTO
        for name, prop in self.objects.items():
            if any(name in link.points for link in self.robot.links):
                raise UsageError(f"The robot has a part named {name!r}. Rename that object.")
            _add_object(spec, name, prop)
        return spec

    def body(self, name: str) -> int:
        return 1 + len(self.robot.links) + list(self.objects).index(name)

    def first_qpos(self, name: str) -> int:
        """This is where a free object's position and quaternion begin."""
        free = [other for other, prop in self.objects.items() if prop.mass]
        if name not in free:
            raise UsageError(f"The scene has no free object {name!r}. It has {free}.")
        return len(self.robot.home()) + 7 * free.index(name)
