"""The "fitted" shapes: a few primitives for each link, and what each of them has to touch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import mujoco
import numpy as np

from sf_brax.robots import assembly, primitives
from sf_brax.robots.assembly import KinematicModel
from sf_brax.robots.legs import Leg
from sf_brax.robots.outline import CORNERS, DIRECTIONS, outline, points_on
from sf_brax.robots.shapes import Ball
from sf_brax.robots.skeleton import BOX, CAPSULE, SPHERE, Floats, Link, Shape, chain

_TOLERANCE = 0.014  # of the robot's size
_CLOSER = 0.55  # of that, for the link on which a robot lies, and for a hand
_POSES = 64  # in which the robot is laid on the ground
_SELDOM = 0.002  # the share of those trials in which a part that is left out may be missed
_OBJECTS, _FLAT_GROUND = 1, 2  # bits of `contype`


@dataclass(frozen=True)
class Collisions:
    """These choices say what of a robot collides. Links go by their numbers."""

    with_itself: bool = False
    links: tuple[int, ...] | None = None  # that have fitted shapes. None is all
    fingers: tuple[int, ...] | None = None  # whose shapes must be exact. None infers them


class Part(NamedTuple):
    link: int
    shape: Shape


class WholeBody(NamedTuple):
    parts: tuple[Part, ...]  # these touch objects and rough ground
    lowest: tuple[Part, ...]  # a plane can touch only these, which are parts or their ends
    rounded: tuple[Part, ...]  # these touch each other, and have capsules in place of boxes
    errors: Mapping[int, Floats]  # of each link from each side, in metres


def random_poses(kinematics: KinematicModel, count: int) -> Floats:
    """Return seeded angles within the joints' limits."""
    low, high = np.array([joint.limits for joint in kinematics.joints]).T
    ends = np.where(np.isfinite(high - low), [low, high], [[-np.pi], [np.pi]])
    return np.random.default_rng(0).uniform(ends[0], ends[1], (count, len(low)))


def _fingers(links: tuple[Link, ...]) -> tuple[int, ...]:
    """Return the links after an arm's last fork."""
    parents = [link.parent for link in links]
    forks = [k for k in range(1, len(links)) if parents.count(k) > 1]
    hands = [k for k in forks if sum(x in forks for x in chain(links, k)) == 1]
    return tuple(k for k in range(len(links)) if set(hands) & set(chain(links, k)[:-1]))


def _beyond(foot: Shape, points: Floats, gap: float) -> Floats:
    """Return the points that are so far from the foot that no shape on them takes its place."""
    local = (points - foot.centre) @ foot.axes
    if foot.kind == SPHERE:
        return np.asarray(points[np.linalg.norm(local, axis=1) > foot.size[0] + gap])
    return np.asarray(points[np.linalg.norm((abs(local) - foot.size).clip(0), axis=1) > gap])


def _exact(link: Link) -> list[Shape]:
    return [primitives.nearest_primitive(shape) for shape in link.shapes if shape.collides]


def _shapes_of(link: Link, foot: Shape | None, tolerance: float, boxes: bool) -> list[Shape]:
    points = outline(link) if foot is None else _beyond(foot, outline(link), 1.5 * tolerance)
    frames = [shape.axes for shape in link.shapes if shape.collides and boxes]
    fitted = primitives.fitted_to(points, frames, tolerance) if len(points) > 3 else []
    return fitted if foot is None else [foot, *fitted]


def _rounded(part: Part, tolerance: float) -> list[Part]:
    if part.shape.kind != BOX:
        return [part]
    return [Part(part.link, x) for x in primitives.fitted_to(points_on(part.shape), [], tolerance)]


def _ends(part: Part) -> list[Part]:
    """A plane touches a capsule only at the balls of its ends."""
    link, shape = part
    if shape.kind != CAPSULE:
        return [part]
    return [Part(link, Ball(link, x, shape.size[0]).shape()) for x in primitives.ends_of(shape)]


def _reaches(kinematics: KinematicModel, parts: Sequence[Part], directions: Floats) -> Floats:
    """Return `[part, trial]`: how far each ball or box extends, in random poses."""
    corners = [x.centre + CORNERS * x.size * (x.kind == BOX) @ x.axes.T for _, x in parts]
    links = np.array([part.link for part in parts])
    arms = np.array(corners) - np.array([kinematics.links[k].origin for k in links])[:, None]
    radii, found = np.array([x.size[0] * (x.kind == SPHERE) for _, x in parts]), []
    for pose in random_poses(kinematics, _POSES * (1 if len(directions) > 1 else 32)):
        kinematics.pose(pose)
        turns = kinematics.data.xmat[links + 1].reshape(-1, 3, 3)
        moved = kinematics.data.xpos[links + 1, None] + arms @ turns.transpose(0, 2, 1)
        found.append((moved @ directions.T).max(1) + radii[:, None])
    return np.hstack(found)


def _exposed(reaches: Floats, needed: Sequence[bool], floor: float, slack: float) -> list[int]:
    """Leave out parts, the least exposed first, while the others reach about as far."""
    kept, whole = list(range(len(reaches))), reaches.max(0, initial=floor)

    def loss(part: int) -> tuple[float, float]:
        lost = whole - reaches[[k for k in kept if k != part]].max(0, initial=floor)
        return float(np.mean(lost > slack)), float(lost.mean())

    for part in sorted((k for k in kept if not needed[k]), key=loss):
        if loss(part)[0] <= _SELDOM:
            kept.remove(part)
    return kept


def fit_whole_body(
    kinematics: KinematicModel, legs: Sequence[Leg], feet: Sequence[Shape], choices: Collisions
) -> WholeBody:
    """The model must be in the robot's pose, and is left in another."""
    links = kinematics.links
    solid = [k for k, link in enumerate(links) if len(outline(link))]
    if not solid:
        return WholeBody((), (), (), {})
    posed = np.vstack([kinematics.moved(k, outline(links[k])) for k in solid])
    tolerance = _TOLERANCE * float(np.linalg.norm(np.ptp(posed, axis=0)))
    foot_of = {leg.foot: foot for leg, foot in zip(legs, feet, strict=True)}
    fingers = choices.fingers
    if fingers is None:
        fingers = () if legs else _fingers(links)
    heaviest = max(solid, key=lambda k: links[k].mass)
    closer = {heaviest} if legs else {links[k].parent for k in fingers}
    parts, errors = list[Part](), {}
    for k in solid:
        if choices.links is None or k in choices.links or k in foot_of:
            allowed = tolerance * (_CLOSER if k in closer else 1)
            if k in fingers:
                shapes = _exact(links[k])
            else:
                shapes = _shapes_of(links[k], foot_of.get(k), allowed, not choices.with_itself)
            parts += [Part(k, shape) for shape in shapes]
            errors[k] = primitives.misfit(shapes, primitives.reach(outline(links[k])))
    ends = [end for part in parts for end in _ends(part) if legs or part.link]
    needed = [shape is foot_of.get(link) for link, shape in ends]
    if legs:
        kept = _exposed(_reaches(kinematics, ends, DIRECTIONS), needed, -np.inf, tolerance / 2)
    else:  # only what gets below the ground counts
        kept = _exposed(_reaches(kinematics, ends, -np.eye(3)[2:]), needed, 0.0, tolerance / 8)
    rounded = [x for part in parts if choices.with_itself for x in _rounded(part, tolerance)]
    return WholeBody(tuple(parts), tuple(ends[k] for k in kept), tuple(rounded), errors)


def add_whole_body(spec: mujoco.MjSpec, links: Sequence[Link], body: WholeBody) -> None:
    """The parts touch whatever has the first bit of `contype`, which a plane gives up."""
    for number, (link, shape) in enumerate(body.parts):
        assembly.add_shape(spec, links[link], shape, name=f"sf_brax_part{number}")
    if (ground := spec.geom(assembly.GROUND)).type == mujoco.mjtGeom.mjGEOM_PLANE:
        ground.contype, ground.conaffinity = _FLAT_GROUND, _OBJECTS
        for link, shape in body.lowest:
            assembly.add_shape(spec, links[link], shape, conaffinity=_FLAT_GROUND)
