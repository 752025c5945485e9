"""A task is data: a scene, and named terms, each a pure function of one agent's moment."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any, Literal

from sf_brax.robots.settings import robot_settings
from sf_brax.tasks.terms import Action, Command, Curriculum, Event

if TYPE_CHECKING:
    from jax import Array

    from sf_brax.robots.robot import Robot
    from sf_brax.tasks.moment import Moment
    from sf_brax.tasks.scene import Scene

    Function = Callable[[Moment], Any]

Mirror = Literal["same", "negated", "vector", "spin", "command", "joints", "angles", "feet", "scan"]


class Sensor(Enum):
    """Hardware can read each of these. Its name in lower case is a bundle's `source`."""

    ANGULAR_VELOCITY = "imu", "rad/s", "The gyroscope"
    GRAVITY = "imu", "1", "The unit vector that points down"
    JOINT_POSITIONS = "joints", "rad", "Of the driven joints but wheels, less their defaults"
    JOINT_VELOCITIES = "joints", "rad/s", "Of the driven joints"
    LAST_ACTION = "joints", "1", "The policy's last output, and zeros at first"
    COMMAND = "base", "m/s, m/s, rad/s", "Forwards, to the left, and turning left"
    CLOCK = "none", "1", "The cosine of each of the clock's phases, and then the sines"
    JOINT_ERRORS = (
        "joints",
        "rad",
        "The angles of the driven joints but wheels, less the reference's",
    )
    ORIENTATION_ERROR = "imu", "1", "The reference's x axis, and then its y axis"
    REFERENCE = "none", "1", "The reference's row: what it does now, and what it will do soon"
    HAND_POSE = "base", "m, 1", "The grasp point, and the direction in which the fingers close"
    HAND_LEAD = "base", "m", "Where the hand is aimed, less the grasp point"
    OBJECT_POSE = (
        *("base", "m, 1", "The object less the grasp point, and its turn against the fingers"),
        "a tracker of the object, such as a camera and a marker",
    )
    GOAL = "base", "m", "The goal, less the object's tracked position"
    LINEAR_VELOCITY = "imu", "m/s", "Of the IMU", "a state estimator"
    HEIGHT_SCAN = (
        *("heading", "m", "The ground's height at each point, less the base's, plus base_height"),
        "an elevation map from a depth camera or a lidar",
    )

    def __init__(self, frame: str, unit: str, meaning: str, needs: str = "") -> None:
        """`needs` is what hardware must add, if no usual sensor gives it."""
        self.frame, self.unit, self.meaning, self.needs = frame, unit, meaning, needs


@dataclass(frozen=True)
class Reward:
    """`term` gives one number. The reward is the weighted sum of all, times the step's seconds."""

    term: Function
    weight: float | Callable[[Robot], float]

    def weight_for(self, robot: Robot) -> float:
        return float(self.weight(robot) if callable(self.weight) else self.weight)


@dataclass(frozen=True)
class Observation:
    """`term` gives a number or an array. `mirror` says how left and right change it."""

    term: Function
    _: KW_ONLY
    noise: float = 0.0  # up to this much either way
    history: bool = False  # whether its last values are shown too, newest first
    mirror: Mirror | None = None
    sensor: Sensor | None = None  # how hardware measures it
    group: str = "state"
    # A controller may compute more from a sensor's reading, which has its latency and errors.
    then: Callable[[Moment, Array], Any] | None = None


@dataclass(frozen=True)
class Measure:
    """A measure says whether the task is done. `term` gives one number, and earns nothing.

    An episode's figure is the mean of its steps', the last, or the largest. The one named
    `success` is 1 for an episode that did the task, and 0 for any other. A run is told if its
    episodes' mean stays below `at_least` or above `at_most`. For `success`, `at_least` is 0.5
    unless stated.
    """

    term: Function
    over: Literal["mean", "last", "max"] = "mean"
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None


@dataclass(frozen=True)
class Prop:
    """A prop is an object in the scene: one of MuJoCo's primitives, or a mesh's convex hull."""

    shape: str | os.PathLike[str]  # box, sphere, capsule, cylinder, ellipsoid, or a mesh's file
    size: Sequence[float] = ()  # as that of MuJoCo's geom, or a mesh's scale
    position: Sequence[float] = (0.0, 0.0, 0.0)
    mass: float | None = 0.1  # an object without one is fixed
    friction: float = 0.5
    orientation: Sequence[float] = (0.0, 0.0, 0.0)  # roll, pitch and yaw, in degrees


class Loader:
    """A loader reads a task's files. A run stores what it gives, and needs them no more."""

    names: tuple[str, ...] = ()  # of the settings that it reads. A user's begin with "scene."
    walks = False  # as the task's, for this class's own `load`

    def load(self, robot: str, settings: Mapping[str, Any]) -> tuple[Robot, Mapping[str, Any]]:
        """Return the robot and `scene.assets`: tuples, tables, arrays, numbers and text.

        `settings` are those that were given, and `control.seconds`. An asset named "settings"
        holds those of the robot's that follow from the files, such as `robot.shapes`.
        This one reads only the robot.
        """
        from sf_brax.robots.inference import load_robot  # the supervisor must not load MuJoCo

        return load_robot(robot, robot_settings(settings), self.walks), {}

    def files(self, settings: Mapping[str, Any]) -> list[str]:
        """Return the paths that the settings name."""
        return []

    def resolved(self, scene: Scene) -> Mapping[str, Any]:
        """Return what its settings came to, as JSON values by dotted name, for `--dry_run`."""
        return {}

    def effort(self, scene: Scene) -> float:
        """Return how many times the preset's frames these files need. Annealing stretches too."""
        return 1.0


@dataclass(frozen=True)
class Task:
    """Name one with `--env file.py:NAME`."""

    robot: str | os.PathLike[str]  # an MJCF or URDF file, or a name in MuJoCo Menagerie
    _: KW_ONLY
    objects: Mapping[str, Prop] = field(default_factory=dict)
    scenery: Sequence[str | os.PathLike[str]] = ()  # MJCF files, whose bodies and geoms are objects
    observations: Mapping[str, Observation] = field(default_factory=dict)
    privileged: Mapping[str, Observation] = field(default_factory=dict)  # only the critic's
    rewards: Mapping[str, Reward] = field(default_factory=dict)
    terminations: Mapping[str, Function] = field(default_factory=dict)
    measures: Mapping[str, Measure] = field(default_factory=dict)
    action: Action | None = None  # the usual one sets the joints' targets
    command: Command | Callable[[Moment, Array], Any] | None = None  # or it draws one from a key
    # These two add to the usual ones, of which a name replaces its entry, and None drops it.
    events: Mapping[str, Event | None] = field(default_factory=dict)
    curricula: Mapping[str, Curriculum | None] = field(default_factory=dict)
    loader: Loader | None = None  # without one, only the robot is read
    walks: bool = False  # otherwise its base is fixed
    settings: Mapping[str, Any] = field(default_factory=dict)  # as `--env_kwargs`
    preset: Mapping[str, Any] = field(default_factory=dict)  # as flags, or functions of the robot
    gpu_preset: Mapping[str, Any] = field(default_factory=dict)  # on top of that, on a GPU

    def plus(self, **tables: Mapping[str, Any]) -> Task:
        """Return a copy with more in its tables. A name replaces its entry, and None drops it."""
        merged: dict[str, Any] = {}
        for kind, table in tables.items():
            if not isinstance(old := getattr(self, kind, None), Mapping):
                raise TypeError(f"a Task has no table {kind!r}")
            has_usual = old is self.events or old is self.curricula
            merged[kind] = {k: x for k, x in {**old, **table}.items() if x is not None or has_usual}
        return dataclasses.replace(self, **merged)
