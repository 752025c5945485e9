"""Which collider takes which kinds of geom, and how far apart two geoms are at least."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from mujoco import mjtGeom

from sf_brax.physics.colliders import boxes, convex, heights, planes, rounded, solids
from sf_brax.physics.geometry import Geom, Points, dot, greater
from sf_brax.physics.hulls import Hull

PLANE, HFIELD, SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX, MESH = (
    int(getattr(mjtGeom, f"mjGEOM_{name}"))
    for name in ("PLANE", "HFIELD", "SPHERE", "CAPSULE", "ELLIPSOID", "CYLINDER", "BOX", "MESH")
)
GROUNDS = PLANE, HFIELD
Kinds = tuple[int, int]


class Collider(NamedTuple):
    collide: Callable[..., Points]
    points: int


SOLIDS = {
    SPHERE: solids.SPHERE,
    CAPSULE: solids.CAPSULE,
    ELLIPSOID: solids.ELLIPSOID,
    CYLINDER: solids.CYLINDER,
    BOX: solids.BOX,
}


def _convex(first: solids.Solid, second: solids.Solid) -> Collider:
    count = 4 if first.face and second.face else 1
    return Collider(functools.partial(convex.collide, first, second), count)


COLLIDERS: dict[Kinds, Collider] = {
    (PLANE, SPHERE): Collider(planes.sphere, 1),
    (PLANE, CAPSULE): Collider(planes.capsule, 2),
    (PLANE, ELLIPSOID): Collider(planes.ellipsoid, 1),
    (PLANE, CYLINDER): Collider(planes.cylinder, 4),
    (PLANE, BOX): Collider(planes.box, 4),
    (HFIELD, SPHERE): Collider(heights.sphere, 3),
    (HFIELD, CAPSULE): Collider(heights.capsule, 2),
    (HFIELD, BOX): Collider(heights.box, 4),
    (SPHERE, SPHERE): Collider(rounded.sphere_sphere, 1),
    (SPHERE, CAPSULE): Collider(rounded.sphere_capsule, 1),
    (SPHERE, CYLINDER): Collider(rounded.sphere_cylinder, 1),
    (SPHERE, BOX): Collider(rounded.sphere_box, 1),
    (CAPSULE, CAPSULE): Collider(rounded.capsule_capsule, 1),
    (CAPSULE, CYLINDER): Collider(rounded.capsule_cylinder, 1),
    (CAPSULE, BOX): Collider(rounded.capsule_box, 2),
    (CYLINDER, CYLINDER): Collider(rounded.cylinder_cylinder, 1),
    (BOX, BOX): Collider(boxes.box_box, 4),
}
COLLIDERS |= {
    (a, b): _convex(SOLIDS[a], SOLIDS[b])
    for a in SOLIDS
    for b in SOLIDS
    if a <= b and (a, b) not in COLLIDERS
}


def collider_of(kinds: Kinds, hulls: Sequence[Hull | None]) -> Collider | None:
    """Return ours, if there is one. Of each geom, `hulls` has the hull if it is a small mesh."""
    if MESH not in kinds:
        return COLLIDERS.get(kinds)
    if kinds[0] == PLANE and hulls[1]:
        return Collider(functools.partial(planes.hull, hulls[1]), 4)
    both = zip(kinds, hulls, strict=True)
    first, second = (solids.of_hull(hull) if hull else SOLIDS.get(kind) for kind, hull in both)
    return _convex(first, second) if first and second else None


def _reach(kind: int, geom: Geom, direction: Array) -> Any:
    if kind == CYLINDER:
        return rounded.cylinder_reach(geom, direction)
    return geom.size[0] + (geom.size[1] * abs(dot(direction, geom.axis)) if kind == CAPSULE else 0)


def least_distance(kinds: Kinds, a: Geom, b: Geom) -> Array:
    """Return a cheap lower bound, exact for spheres and capsules. Neither geom is the ground."""
    first, second = (BOX if kind in (ELLIPSOID, MESH) else kind for kind in kinds)  # around them
    if (first, second) != kinds:
        swaps = first > second
        return (
            least_distance((second, first), b, a)
            if swaps
            else least_distance((first, second), a, b)
        )
    if kinds[0] == BOX:
        return boxes.face_gaps(a, b).max()
    if kinds[1] == BOX:
        return jnp.max(abs(b.local(a.pos)) - b.size - _reach(kinds[0], a, b.mat.T))
    halves = [
        jnp.zeros(()) if kind == SPHERE else x.size[1]
        for kind, x in zip(kinds, (a, b), strict=True)
    ]
    on_a, on_b = rounded.nearest_on_axes(a, halves[0], b, halves[1])
    bound = jnp.sqrt(dot(on_b - on_a, on_b - on_a)) - a.size[0] - b.size[0]
    for drum, kind, other in [(a, kinds[1], b), (b, kinds[0], a)][2 - kinds.count(CYLINDER) :]:
        past_a_cap = abs(dot(other.pos - drum.pos, drum.axis)) - drum.size[1]
        bound = greater(bound, past_a_cap - _reach(kind, other, drum.axis))
    return bound
