"""A task's world holds the robot, the ground, and any objects."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import mujoco

from sf_brax.errors import UsageError, suggestion
from sf_brax.robots.assembly import GROUND
from sf_brax.robots.objects import Rigid, add_object
from sf_brax.robots.robot import Robot
from sf_brax.robots.skeleton import Floats, Link
from sf_brax.tasks.terrain import Course

# A loader may give these assets, which shape the scene's models.
OBJECTS = "objects"  # by name. A run stores all of its objects there
FLOOR = "floor"  # its height
IS_STIFF = "is_stiff"  # whether its servos need an implicit integrator in some poses
IMPRATIO = "impratio"  # MuJoCo's. With it the friction cones are elliptic, so a grasp does not creep
GRAVITY_COMPENSATION = "gravity_compensation"  # whether the robot's controller holds its weight
SIMPLE_SHAPES = "simple_shapes"  # one for each link that collides, by the link's number


@dataclass(frozen=True, eq=False)
class Scene:
    """In its models the robot's bodies and joints come first, and then the objects'."""

    robot: Robot
    course: Course | None = None  # the ground is flat without one
    objects: Mapping[str, Rigid] = field(default_factory=dict)
    assets: Mapping[str, Any] = field(default_factory=dict)  # from the task's loader

    def __post_init__(self) -> None:
        parts = {GROUND, *(name for link in self.robot.links for name in link.points)}
        for name in (name for name in self.objects if name in parts):
            raise UsageError(f"The robot has a part named {name!r}. Rename that object.")

    @property
    def floor(self) -> float:
        return float(self.assets.get(FLOOR, 0.0))

    @property
    def links(self) -> tuple[Link, ...]:
        """These are the robot's links and then the objects, so link `k` is body `k + 1`."""
        return (*self.robot.links, *(rigid.link for rigid in self.objects.values()))

    def _with_simple_shapes(self, timestep: float) -> mujoco.MjSpec:
        """They meet the floor without friction, which costs little while none of them does."""
        shapes = self.assets[SIMPLE_SHAPES]
        links = tuple(
            dataclasses.replace(link, shapes=(shapes[k],) if k in shapes else ())
            for k, link in enumerate(self.robot.links)
        )
        spec = dataclasses.replace(self.robot, links=links).original_spec(None, timestep)
        for geom in spec.geoms:
            geom.condim = 1
        return spec

    def spec(self, timestep: float, shapes: str | None = None) -> mujoco.MjSpec:
        """The robot has its file's shapes, unless `shapes` names those on which it trains."""
        heights = self.course.heights if self.course else None
        if shapes == "simple" and SIMPLE_SHAPES in self.assets:
            spec = self._with_simple_shapes(timestep)
        elif shapes:
            spec = self.robot.training_spec(heights, timestep, shapes)
        else:
            spec = self.robot.original_spec(heights, timestep)
        spec.geom(GROUND).pos[2] += self.floor
        if self.assets.get(IS_STIFF):
            spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        if ratio := self.assets.get(IMPRATIO):
            spec.option.cone, spec.option.impratio = mujoco.mjtCone.mjCONE_ELLIPTIC, ratio
        for link in self.robot.links if self.assets.get(GRAVITY_COMPENSATION) else ():
            spec.body(link.name).gravcomp = 1
        for rigid in self.objects.values():
            add_object(spec, rigid)
        if self.objects:  # C MuJoCo's bounding boxes would not follow an object that is resized
            spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_MIDPHASE.value
        return spec

    def locate(self, name: str) -> tuple[int, Floats]:
        """Return the number in `links` of an object, link or site, and its place on that link."""
        known = {x: k for k, link in reversed(list(enumerate(self.links))) for x in link.points}
        if name not in known:
            hint = suggestion(name, known)
            raise UsageError(f"The scene has no link, site or object {name!r}.{hint}")
        return known[name], self.links[known[name]].points[name]

    def body(self, name: str) -> int:
        return 1 + len(self.robot.links) + list(self.objects).index(name)

    def first_qpos(self, name: str) -> int:
        """This is where a free object's position and quaternion begin."""
        free = [other for other, rigid in self.objects.items() if rigid.is_free]
        if name not in free:
            raise UsageError(f"The scene has no free object {name!r}. It has {free}.")
        return len(self.robot.home()) + 7 * free.index(name)
