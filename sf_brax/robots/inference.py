"""A robot is inferred from its file, step by step. Any setting replaces its step's result."""

import dataclasses
import logging

import mujoco
import numpy as np

from sf_brax.errors import UsageError
from sf_brax.physics.mirror import Asymmetric, Swap
from sf_brax.robots import shapes, stance
from sf_brax.robots.assembly import KinematicModel
from sf_brax.robots.files import located, read_original
from sf_brax.robots.legs import Leg, find_legs, joints_to
from sf_brax.robots.motors import infer_motors, overridden
from sf_brax.robots.robot import Robot
from sf_brax.robots.settings import RobotSettings, by_joint, matching
from sf_brax.robots.sides import find_sides
from sf_brax.robots.skeleton import Floats, Link, find_base, joints_below, skeleton_of

log = logging.getLogger(__name__)
_KEYFRAMES = ("home", "stand", "standing")
_LIGHT = 0.04  # of the robot's mass: a joint that carries less, and is not driven, is locked


def _keyframe(model: mujoco.MjModel, named: str | None) -> str:
    names = [model.key(k).name for k in range(model.nkey)]
    if named is None:
        return next((name for name in _KEYFRAMES if name in names), "")
    return named and matching("keyframe", [named], names)[0]


def _first_angles(model: mujoco.MjModel, settings: RobotSettings, key: str) -> dict[str, float]:
    """Return the user's angles, or the keyframe's, or else the file's own, within the limits."""
    joints, qpos = joints_below(model, find_base(model, settings)), model.qpos0
    angles = {
        name: (model.key(key).qpos if key else qpos)[model.jnt_qposadr[k]]
        for name, k in joints.items()
    }
    given = by_joint("pose", settings.pose, list(joints))
    for name, k in joints.items():
        low, high = model.jnt_range[k] if model.jnt_limited[k] else (-np.inf, np.inf)
        if not low <= given.get(name, low) <= high:
            raise UsageError(
                f"robot.pose puts {name!r} at {given[name]:g}, outside its limits, {low:g} to "
                f"{high:g}. Angles are in radians."
            )
        angles[name] = float(np.clip(given.get(name, angles[name]), low, high))
    return angles


def _posed(links: tuple[Link, ...], angles: dict[str, float]) -> KinematicModel:
    for link in links[1:]:
        if link.mass <= 0:
            raise UsageError(
                f"The link {link.name!r} moves, and has no mass. Give it an inertial in the file, "
                "or set robot.mend_inertia to true."
            )
    kinematics = KinematicModel(links)
    if not kinematics.joints:
        raise UsageError(
            f"No joint moves below {links[0].name!r}. See robot.base and robot.locked."
        )
    kinematics.pose(np.array([angles[joint.name] for joint in kinematics.joints]))
    return kinematics


def _bearing(links: tuple[Link, ...], legs: tuple[Leg, ...]) -> list[int]:
    return sorted({k for leg in legs for k in joints_to(links, leg.foot)})


def _driven(kinematics: KinematicModel, bearing: list[int], settings: RobotSettings) -> list[int]:
    names = [joint.name for joint in kinematics.joints]
    if settings.driven:
        return [names.index(name) for name in matching("driven", settings.driven, names)]
    return bearing or list(range(len(names)))


def _light(kinematics: KinematicModel, needed: list[int]) -> list[str]:
    carried = kinematics.model.body_subtreemass[kinematics.model.jnt_bodyid]
    is_light = carried < _LIGHT * kinematics.model.body_mass.sum()
    return [x.name for k, x in enumerate(kinematics.joints) if is_light[k] and k not in needed]


def _pose(
    kinematics: KinematicModel,
    legs: tuple[Leg, ...],
    settings: RobotSettings,
    key: str,
    given: dict[str, float],
    changes: list[str],
) -> Floats:
    """A keyframe serves if it was named, or if its knees are bent."""
    pose, names = np.array(kinematics.data.qpos), [joint.name for joint in kinematics.joints]
    is_usable = settings.keyframe or (stance.is_bent(kinematics, legs) and not settings.crouch)
    if not legs or (key and is_usable):
        changes += [f"The pose is the keyframe {key!r}"] * bool(key)
        return pose
    pose = stance.standing_pose(
        kinematics, legs, pose, settings.crouch or stance.usual_crouch(legs)
    )
    return np.array([given.get(name, angle) for name, angle in zip(names, pose, strict=True)])


def _sides(
    kinematics: KinematicModel,
    legs: tuple[Leg, ...],
    driven: list[int],
    settings: RobotSettings,
    changes: list[str],
) -> tuple[Swap, Swap] | tuple[None, None]:
    try:
        if legs and settings.symmetric:
            return find_sides(kinematics, legs, driven, settings.mirror)
    except Asymmetric as cause:
        changes.append(f"It trains without symmetry, since {cause} (robot.mirror)")
    return None, None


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
    original = read_original(path := located(name), settings, visuals)
    model, changes = original.model, list(original.changes)
    angles = _first_angles(model, settings, key := _keyframe(model, settings.keyframe))
    locked = [*original.followers, *matching("locked", settings.locked or (), list(angles))]
    while True:
        locked_at = {name: angle for name, angle in angles.items() if name in locked}
        links = skeleton_of(model, settings, walks, locked_at)
        kinematics = _posed(links, angles)
        legs = find_legs(links, kinematics, settings.feet) if walks else ()
        driven = _driven(kinematics, bearing := _bearing(links, legs), settings)
        if settings.locked is not None or not (light := _light(kinematics, driven + bearing)):
            break
        locked += light
    driven = sorted(driven) if has_first_rules else driven
    if locked:
        changes.append(f"Locked, to be held by your own controller: {', '.join(locked_at)}")
    given = by_joint("pose", settings.pose, list(angles))
    kinematics.pose(_pose(kinematics, legs, settings, key, given, changes))
    motors = overridden(infer_motors(kinematics, legs, bearing, changes), settings, has_first_rules)
    feet = [shapes.foot_of(kinematics, leg) for leg in legs]
    most = max((len(balls) for _, balls in feet), default=0)
    soles = [ball for _, balls in feet for ball in (balls * most)[:most]]
    depths = [ball.radius - kinematics.moved(ball.link, ball.centre)[2] for ball in soles]
    trunk = shapes.trunk_balls(links, legs)
    joint_swap, foot_swap = _sides(kinematics, legs, driven, settings, changes)
    return Robot(
        file_name=path.name,
        links=links,
        motors=motors,
        driven=tuple(driven),
        locked=locked_at,
        legs=legs,
        feet=tuple(shape for shape, _ in feet),
        soles=tuple(soles),
        trunk=tuple(trunk),
        limbs=tuple(shapes.limb_balls(kinematics, legs, trunk)),
        height=float(max(depths, default=0)),
        joint_swap=joint_swap,
        foot_swap=foot_swap,
        changes=tuple(changes),
    )


def with_looks(robot: Robot, name: str, settings: RobotSettings) -> Robot:
    """A stored robot gets its file's visual shapes, while that file has the same links."""
    try:
        model = read_original(located(name), settings, visuals=True).model
        drawn = {x.name: x for x in skeleton_of(model, settings, robot.floats, robot.locked)}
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
