"""A robot's legs are found from its geometry. No name is read, but those that the user gives."""

from dataclasses import dataclass

import numpy as np

from sf_brax.errors import UsageError
from sf_brax.robots.assembly import KinematicModel
from sf_brax.robots.outline import outline
from sf_brax.robots.settings import matching
from sf_brax.robots.skeleton import Floats, Link, chain

MAX_LEGS = 8
_NEAR_THE_GROUND = 0.75  # of the lowest link's depth below the base
_SOLE_DEPTH, _SOLE_LENGTH = 0.01, 0.1  # of the leg's length
_SIDEWAYS = np.array([1, 0, 1])  # lengths are measured as seen from the side


@dataclass(frozen=True)
class Leg:
    name: str
    foot: int  # a link
    joints: tuple[int, ...]  # its own, from the hip down
    knee: int
    tip: Floats  # on the foot, in the reference pose
    length: float  # from the hip over the knee to the tip
    is_flat: bool  # it has a sole, which is level in the reference pose


def joints_to(links: tuple[Link, ...], end: int) -> list[int]:
    firsts = np.cumsum([0, *(len(link.joints) for link in links)])
    return [k for link in chain(links, end) for k in range(firsts[link], firsts[link + 1])]


def _lowest_ends(links: tuple[Link, ...], kinematics: KinematicModel) -> list[int]:
    solid = [k for k, link in enumerate(links) if len(outline(link))]
    inner = {k for end in solid for k in chain(links, end)[:-1]}
    ends = [k for k in solid if k not in inner and len(joints_to(links, k)) > 1]
    depths = {k: -kinematics.moved(k, outline(links[k]))[:, 2].min() for k in ends}
    hip = float(np.median([-kinematics.data.xanchor[joints_to(links, k)[0], 2] for k in ends] or 0))
    deepest = max(depths.values(), default=0)
    hang = [k for k in ends if depths[k] > max(hip, _NEAR_THE_GROUND * deepest)]
    return hang if deepest > 0 else []


def _named_feet(links: tuple[Link, ...], names: tuple[str, ...]) -> list[int]:
    owners = {name: k for k, link in enumerate(links) for name in link.points}
    feet = sorted({owners[name] for name in matching("feet", names, list(owners))})
    for foot in feet:
        if not len(outline(links[foot])):
            raise UsageError(
                f"The foot {links[foot].name!r} has no collision shape. Give it one in the file, "
                "or name another link in robot.feet."
            )
    return feet


def _leg(links: tuple[Link, ...], kinematics: KinematicModel, foot: int, joints: list[int]) -> Leg:
    if len(joints) < 2:
        raise UsageError(
            f"The foot {links[foot].name!r} has fewer than two joints of its own, so it is on no "
            "leg. Correct robot.feet or robot.locked."
        )
    points, anchors = outline(links[foot]), np.array([kinematics.joints[k].anchor for k in joints])
    reach = np.linalg.norm((points - anchors[0]) * _SIDEWAYS, axis=1).max()
    sole = points[points[:, 2] < points[:, 2].min() + _SOLE_DEPTH * reach]
    is_flat = len(joints) > 3 and np.ptp(sole[:, 0]) > _SOLE_LENGTH * reach
    if not is_flat:
        along = np.linalg.norm((points - anchors[-1]) * _SIDEWAYS, axis=1)
        sole = points[along > along.max() - _SOLE_DEPTH * reach]
    tip = (sole.min(0) + sole.max(0)) / 2
    above, below = (np.linalg.norm((anchors - x) * _SIDEWAYS, axis=1) for x in (anchors[0], tip))
    bends = np.array([abs(kinematics.joints[k].axis[1]) for k in joints]) + 0.1
    knee = int((np.minimum(above, below) * bends).argmax())
    name = min(links[foot].points.items(), key=lambda x: np.linalg.norm(x[1] - tip))[0]
    length = float(above[knee] + below[knee])
    return Leg(name, foot, tuple(joints), joints[knee], tip, length, bool(is_flat))


def find_legs(
    links: tuple[Link, ...], kinematics: KinematicModel, named: tuple[str, ...]
) -> tuple[Leg, ...]:
    """Feet are the ends of the chains that hang lowest, in the current pose."""
    feet = _named_feet(links, named) if named else _lowest_ends(links, kinematics)
    if not 2 <= len(feet) <= MAX_LEGS or (len(feet) % 2 and not named):
        found = ", ".join(links[foot].name for foot in feet)
        ends = [x.name for k, x in enumerate(links) if all(y.parent != k for y in links)]
        raise UsageError(
            f"Walking takes 2 to {MAX_LEGS} legs, and below the base {links[0].name!r} "
            f"{f'these hang lowest: {found}' if feet else 'there are none'}. Its chains end in "
            f"{', '.join(ends)}. If it has legs, name their ends in robot.feet, or stand it up "
            "with robot.orientation. For a fixed arm, write a Task: see docs/tasks.md."
        )
    paths = [joints_to(links, foot) for foot in feet]
    own = [[k for k in path if sum(k in other for other in paths) == 1] for path in paths]
    return tuple(_leg(links, kinematics, *each) for each in zip(feet, own, strict=True))
