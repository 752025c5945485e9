"""The last steps of inference fit a posed robot with training shapes, and with a mirror."""

from collections.abc import Mapping, Sequence

from sf_brax.physics.mirror import Asymmetric
from sf_brax.robots import shapes
from sf_brax.robots.assembly import KinematicModel, Motor
from sf_brax.robots.legs import Leg
from sf_brax.robots.robot import Robot
from sf_brax.robots.settings import RobotSettings
from sf_brax.robots.sides import find_sides
from sf_brax.robots.whole_body import Collisions


def fitted(
    file_name: str,
    kinematics: KinematicModel,
    *,
    legs: tuple[Leg, ...],
    motors: Mapping[str, Motor],
    driven: Sequence[int],
    locked: Mapping[str, float],
    settings: RobotSettings,
    changes: Sequence[str],
) -> Robot:
    """The model must be in the robot's pose."""
    feet = [shapes.foot_of(kinematics, leg) for leg in legs]
    most = max((len(balls) for _, balls in feet), default=0)
    soles = [ball for _, balls in feet for ball in (balls * most)[:most]]
    depths = [ball.radius - kinematics.moved(ball.link, ball.centre)[2] for ball in soles]
    trunk = shapes.trunk_balls(kinematics.links, legs)
    changes, joint_swap, foot_swap = list(changes), None, None
    if locked:
        changes.append(f"Locked, to be held by your own controller: {', '.join(locked)}")
    try:
        if legs and settings.symmetric:
            joint_swap, foot_swap = find_sides(kinematics, legs, driven, settings.mirror)
    except Asymmetric as cause:
        changes.append(f"It trains without symmetry, since {cause} (robot.mirror)")
    return Robot(
        file_name=file_name,
        links=kinematics.links,
        motors=motors,
        driven=tuple(driven),
        locked=locked,
        legs=legs,
        feet=tuple(shape for shape, _ in feet),
        soles=tuple(soles),
        trunk=tuple(trunk),
        limbs=tuple(shapes.limb_balls(kinematics, legs, trunk)),
        height=float(max(depths, default=0)),
        joint_swap=joint_swap,
        foot_swap=foot_swap,
        changes=tuple(changes),
        ties=kinematics.ties,
        collisions=Collisions(with_itself=settings.self_collision),
    )
