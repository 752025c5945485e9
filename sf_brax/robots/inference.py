"""A robot is inferred from its file, step by step. Any setting replaces its step's result."""

import dataclasses
import itertools
import logging
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sf_brax.errors import UsageError, first_few
from sf_brax.robots import objects, plausibility, posing, roles, tie_reading
from sf_brax.robots.assembly import KinematicModel
from sf_brax.robots.drives import Drive
from sf_brax.robots.feet import find_legs
from sf_brax.robots.files import located, read_original
from sf_brax.robots.first_rules import load_by_first_rules
from sf_brax.robots.fitting import fitted
from sf_brax.robots.legs import Leg, NoLegs
from sf_brax.robots.motors import overridden
from sf_brax.robots.original import Original
from sf_brax.robots.own_motors import infer_motors
from sf_brax.robots.robot import Robot
from sf_brax.robots.settings import RobotSettings, matching
from sf_brax.robots.skeleton import Floats, Link, Reader, find_base, joints_below, name_of
from sf_brax.robots.standing import stiffened_to_stand

log = logging.getLogger(__name__)
_MAX_FILE_JOINTS = 400
_UPS = ((0, 0), (90, 0), (-90, 0), (180, 0), (0, 90), (0, -90))  # roll and pitch, in degrees


@dataclass(frozen=True)
class _Anatomy:
    """This is what a file is found to be, with some of its joints locked."""

    reader: Reader
    kinematics: KinematicModel  # at its first angles
    drives: Mapping[int, Drive]  # by joint, in the actuators' order
    legs: tuple[Leg, ...]
    changes: list[str]

    @property
    def passive(self) -> list[int]:
        return [k for k in range(len(self.kinematics.joints)) if k not in self.drives]


def _shift_to_trunk(links: tuple[Link, ...]) -> Floats | None:
    """Return a new origin for a base whose own is far from it, such as on the ground."""
    trunk = np.array([links[0].centre, *(x.origin for x in links if x.parent == 0)])
    size = np.ptp([links[0].centre, *(x.origin for x in links[1:])], axis=0).max()

    def is_near(point: Floats) -> bool:
        is_below = point[2] < trunk[:, 2].min() - 0.2 * size
        return not is_below and np.linalg.norm(point - trunk, axis=1).min() < size

    if is_near(np.zeros(3)):
        return None
    return next(filter(is_near, [*links[0].points.values(), links[0].centre]))


def _anatomy(
    original: Original,
    settings: RobotSettings,
    walks: bool,
    angles: Mapping[str, float],
    locked: Mapping[str, float],
    drives: Mapping[str, Drive],
) -> _Anatomy:
    reader, changes = Reader(original.model, settings, walks, locked), list[str]()
    plausibility.check_links(links := reader.links(), walks, changes)
    if walks and (shift := _shift_to_trunk(links)) is not None:
        changes.append(f"The origin of {links[0].name} is far from the trunk, and is moved into it")
        reader = Reader(original.model, settings, walks, locked, shift)
        links = reader.links()
    kinematics = KinematicModel(links, tie_reading.read_ties(reader, links, changes))
    numbers = {joint.name: k for k, joint in enumerate(kinematics.joints)}
    kinematics.pose(np.array([angles.get(name, 0.0) for name in numbers]))
    own = {numbers[name]: drive for name, drive in drives.items() if name in numbers}
    anatomy = _Anatomy(reader, kinematics, own, (), changes)
    if not walks:
        return anatomy
    legs = find_legs(kinematics, settings, anatomy.passive, changes)
    if not settings.feet:
        plausibility.check_upright(kinematics, legs)
    return dataclasses.replace(anatomy, legs=legs)


def _orientation_hint(
    original: Original,
    settings: RobotSettings,
    angles: Mapping[str, float],
    drives: Mapping[str, Drive],
) -> str:
    """Name the quarter turns that give the robot the most legs, each bent about y."""
    counts = {}
    for (roll, pitch), yaw in itertools.product(_UPS, (0, 90)):
        turned = dataclasses.replace(settings, orientation=(roll, pitch, yaw))
        try:
            found = _anatomy(original, turned, True, angles, {}, drives)
        except UsageError:
            continue
        bends = [abs(found.kinematics.joints[leg.knee].axis[1]) for leg in found.legs]
        counts[roll, pitch, yaw] = sum(x.length for x in found.legs) * (min(bends) > 0.7)
    if not any(counts.values()):
        return ""
    best = next(x for x in counts if counts[x] > 0.99 * max(counts.values()))
    return f" With robot.orientation at {list(best)} it has legs: see that it then faces ahead."


def _without_limits(links: tuple[Link, ...], wheels: set[str]) -> tuple[Link, ...]:
    def freed(link: Link) -> Link:
        joints = [
            dataclasses.replace(x, limits=(-np.inf, np.inf)) if x.name in wheels else x
            for x in link.joints
        ]
        return dataclasses.replace(link, joints=tuple(joints))

    return tuple(map(freed, links))


def _left_out(original: Original, reader: Reader) -> list[str]:
    model = original.model
    roots = set(model.body_rootid.tolist()) - {0, *model.body_rootid[list(reader.link_of)]}
    names = [*(name_of(model.body(k), "body") for k in sorted(roots)), *original.unread]
    return [objects.left_out(names)] * bool(names)


def _doubts(anatomy: _Anatomy, original: Original) -> list[str]:
    joints, doubts = anatomy.kinematics.joints, []
    if not original.drives:
        doubts.append("The file has no actuators, so its joints are given motors (robot.passive)")
    soles = [
        (x.tip - joints[x.joints[-1]].anchor)[0] / x.length
        for x in anatomy.legs
        if x.is_flat and not x.tilt
    ]
    if soles and max(soles) < -0.02:
        doubts.append(
            "Its toes point to -x. If it faces that way, set robot.orientation to [0, 0, 180]"
        )
    idle = [joints[k].name for x in anatomy.legs for k in x.joints if k in anatomy.passive]
    tied = {joints[k].name for x in anatomy.kinematics.ties.equalities for k in x.joints}
    if idle := [name for name in idle if name not in tied]:
        doubts.append(f"No motor, spring or linkage holds {first_few(idle)} (robot.passive)")
    return doubts


def load_robot(
    name: str,
    settings: RobotSettings,
    walks: bool,
    visuals: bool = False,
    has_first_rules: bool = False,
) -> Robot:
    """`name` is a file, or one of Menagerie's robots. Unless it `walks`, its base is fixed.

    `has_first_rules` is as in a `TaskRecord`.
    """
    if has_first_rules:
        return load_by_first_rules(located(name), settings, walks, visuals)
    original = read_original(path := located(name), settings, visuals)
    model, key = original.model, posing.keyframe_of(original.model, settings.keyframe)
    joints = joints_below(model, find_base(model, settings, walks))
    if len(joints) > _MAX_FILE_JOINTS:
        raise UsageError(f"{path} has {len(joints)} joints, and may have {_MAX_FILE_JOINTS}.")
    drives = roles.drives_for(original, joints, settings)
    passive = [x for x in joints if x not in drives]
    given = posing.given_angles(settings, list(joints), passive)
    angles = tie_reading.followed(
        model, posing.first_angles(model, joints, {**original.held, **given}, key)
    )
    locked = {*original.held, *matching("locked", settings.locked or (), list(joints))}
    while True:
        locked = tie_reading.with_partners(model, locked, passive)
        locked_at = {name: angle for name, angle in angles.items() if name in locked}
        try:
            found = _anatomy(original, settings, walks, angles, locked_at, drives)
        except NoLegs as error:
            raise NoLegs(
                f"{error}{_orientation_hint(original, settings, angles, drives)}"
            ) from None
        kinematics, legs, actuated = found.kinematics, found.legs, list(found.drives)
        names, bearing = [x.name for x in kinematics.joints], roles.bearing_joints(kinematics, legs)
        driven = roles.driven_joints(names, actuated, bearing, settings)
        light = set(roles.light_joints(kinematics, actuated, driven + bearing)) & set(joints)
        if settings.locked is not None or not light:
            break
        locked |= light
    roles.check_roles(original, kinematics, found.reader.joints, drives)
    wheels = {names[leg.wheel] for leg in legs if leg.wheel is not None}
    plausibility.check_limits(kinematics, [k for k in actuated if names[k] not in wheels])
    changes = [*original.changes, *_left_out(original, found.reader), *found.changes]
    changes += _doubts(found, original)
    pose = posing.pose_of(kinematics, legs, found.passive, settings, key, given, changes)
    kinematics = KinematicModel(_without_limits(kinematics.links, wheels), kinematics.ties)
    kinematics.pose(pose)
    motors = overridden(infer_motors(kinematics, legs, bearing, found.drives, changes), settings)
    robot = fitted(
        path.name,
        kinematics,
        legs=legs,
        motors=motors,
        driven=driven,
        locked=locked_at,
        settings=settings,
        changes=changes,
    )
    if not settings.feet:
        plausibility.check_soles(legs, robot.feet)
    return robot if settings.kp or settings.kd or len(legs) <= 2 else stiffened_to_stand(robot)


def with_looks(robot: Robot, name: str, settings: RobotSettings) -> Robot:
    """A stored robot gets its file's visual shapes, while that file has the same links."""
    base = robot.links[0]
    shift = base.origin - base.points.get(base.name, base.origin)
    try:
        model = read_original(located(name), settings, visuals=True).model
        drawn = {
            x.name: x for x in Reader(model, settings, robot.floats, robot.locked, shift).links()
        }
    except (UsageError, KeyError):
        drawn = {}
    if not all(
        x.name in drawn and np.allclose(x.origin, drawn[x.name].origin) for x in robot.links
    ):
        log.info("%s has moved or changed, so the robot is drawn by its collision shapes.", name)
        return robot

    def dressed(link: Link) -> Link:
        looks = [shape for shape in drawn[link.name].shapes if not shape.collides]
        return dataclasses.replace(link, shapes=(*(x for x in link.shapes if x.collides), *looks))

    return dataclasses.replace(robot, links=tuple(map(dressed, robot.links)))
