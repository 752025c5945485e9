"""Any two convex solids collide by their furthest points, and then by a face clipped by a face.

The solids overlap if their Minkowski difference holds the origin. Where a line through the origin
leaves that difference is a linear programme, which the simplex method solves with a triangle of
furthest points, much as Minkowski portal refinement does. The triangle's normal is the contact's.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.physics.colliders.solids import Face, Solid
from sf_brax.physics.geometry import (
    APART,
    TINY,
    Geom,
    Points,
    Z,
    dot,
    frame_of,
    greater,
    lesser,
    outermost,
    points,
    sign,
    unit,
    within,
)

_SEARCHES = 2  # each follows the normal that the last one found
_MOST_PIVOTS = 24
_TOLERANCE, _ROUNDING = 2e-5, 3e-7  # of the smaller solid's size, and of both
_FLAT = 0.995  # the cosine between the normal and a face's, from which the face is touched
# Far behind both solids, in units of their size. It is lopsided, lest ties be common.
_FIRST_TRIANGLE = np.array([[0.1, 0.013, -2], [-0.06, 0.09, -2], [-0.047, -0.08, -2]], np.float32)


class _Deepest(NamedTuple):
    depth: Array
    normal: Array
    on_second: Array


class _Simplex(NamedTuple):
    triangle: Array  # of the difference. Seen along z, it goes anticlockwise around the origin
    on_second: Array  # the second solid's part in each corner
    depth: Array  # the least so far, along `normal`
    normal: Array
    gain: Array
    pivots: Array


def _areas(triangle: Array) -> Array:
    """Return the origin's barycentric coordinates as seen along z, but for a common factor."""
    return jnp.cross(jnp.roll(triangle, -1, 0), jnp.roll(triangle, -2, 0))[:, 2]


def _searched(first: Solid, second: Solid, a: Geom, b: Geom, way: Array) -> _Deepest:
    """Return the face of the difference through which a line from the origin leaves it."""
    frame = jnp.roll(frame_of(way), -1, 0)  # its z is the way
    gap, turn_a, turn_b = frame @ (b.pos - a.pos), frame @ a.mat, frame @ b.mat
    sizes = jnp.sqrt(jnp.stack([dot(a.size, a.size), dot(b.size, b.size)]))
    tolerance = _TOLERANCE * sizes.min() + _ROUNDING * sizes.sum()

    def pivot(old: _Simplex) -> _Simplex:
        sides = old.triangle[1:] - old.triangle[0]
        normal, _ = unit(jnp.cross(sides[0], sides[1]), Z)
        on_second = gap + turn_b @ second.support(b.size, -normal @ turn_b)
        corner = turn_a @ first.support(a.size, normal @ turn_a) - on_second
        depth, gain = dot(normal, corner), dot(normal, corner - old.triangle[0])
        shares = _areas(old.triangle - corner)
        ratios = jnp.where(shares > 1e-5 * shares.sum(), _areas(old.triangle) / shares, jnp.inf)
        leaves = ((np.arange(3) == jnp.argmin(ratios)) & (gain > tolerance))[:, None]
        return _Simplex(
            jnp.where(leaves, corner, old.triangle),
            jnp.where(leaves, on_second, old.on_second),
            lesser(old.depth, depth),
            jnp.where(depth < old.depth, normal, old.normal),
            gain,
            old.pivots + 1,
        )

    far = jnp.float32(jnp.inf)
    start = _Simplex(
        sizes.sum() * _FIRST_TRIANGLE, jnp.tile(gap, (3, 1)), far, jnp.asarray(Z), far, jnp.int32(0)
    )
    end = jax.lax.while_loop(
        lambda x: (x.gain > tolerance) & (x.pivots < _MOST_PIVOTS), pivot, start
    )
    weights = greater(_areas(end.triangle), TINY * TINY)
    on_second = weights @ end.on_second / weights.sum()
    return _Deepest(end.depth, end.normal @ frame, a.pos + on_second @ frame)


def _deepest(first: Solid, second: Solid, a: Geom, b: Geom) -> _Deepest:
    """The first search goes from a point inside one solid to a near one inside the other."""
    in_a = a.pos
    for _ in range(2):
        in_b = b.world(within(b.local(in_a), second.core(b.size)))
        in_a = a.world(within(a.local(in_b), first.core(a.size)))
    way, _ = unit(in_b - in_a, unit(b.pos - a.pos, Z)[0])
    found: _Deepest = jax.lax.fori_loop(
        0,
        _SEARCHES,
        lambda _, last: _searched(first, second, a, b, last.normal),
        _Deepest(jnp.float32(0), way, in_b),
    )
    return found


def _inside(face: Face, up: Array, others: Array) -> Array:
    """Return `[edge, other]`, which is negative for a point beyond that edge, seen from above."""
    corners = face.corners
    turning = sign(dot(jnp.cross(corners[2] - corners[0], corners[3] - corners[1]), up))
    inwards = jnp.cross(turning * up, jnp.roll(corners, -1, 0) - corners)
    return dot(inwards[:, None], others - corners[:, None])


def _clipped(base: Face, other: Face) -> tuple[Array, Array]:
    """Return the corners of the part of the other face that is over the base, and which exist."""
    starts = _inside(base, base.normal, other.corners)
    ends = jnp.roll(starts, -1, 1)
    crossings = starts / jnp.where(starts == ends, 1.0, starts - ends)
    enters = jnp.where(starts < 0, crossings, 0.0).max(0)
    leaves = jnp.where(ends < 0, crossings, 1.0).min(0)
    crosses = (enters <= leaves) & ~((starts < 0) & (ends < 0)).any(0)
    steps = jnp.roll(other.corners, -1, 0) - other.corners
    on_edges = [other.corners + t[:, None] * steps for t in (enters, leaves)]
    slant = dot(base.normal, other.normal)
    heights = dot(other.corners[0] - base.corners, other.normal) / lesser(slant, -0.1)
    covered = (_inside(other, base.normal, base.corners) >= 0).all(0) & (slant < -0.1)
    found = jnp.concatenate([*on_edges, base.corners + heights[:, None] * base.normal])
    return found, jnp.concatenate([crosses, crosses & (leaves < 1), covered])


def _face(solid: Solid, geom: Geom, direction: Array, towards: Array) -> Face:
    assert solid.face
    corners, normal = solid.face(geom.size, direction @ geom.mat, geom.local(towards))
    return Face(geom.world(corners), geom.mat @ normal)


def collide(first: Solid, second: Solid, a: Geom, b: Geom) -> Points:
    """Return four points if both solids have flat parts, and else one."""
    depth, normal, on_second = _deepest(first, second, a, b)
    if not (first.face and second.face):
        return points(-depth, on_second, normal)
    of_a, of_b = _face(first, a, normal, b.pos), _face(second, b, -normal, a.pos)
    slants = dot(of_a.normal, normal), -dot(of_b.normal, normal)
    is_of_b = slants[1] > slants[0]
    base, other = jax.tree.map(lambda x, y: jnp.where(is_of_b, y, x), (of_a, of_b), (of_b, of_a))
    found, exists = _clipped(base, other)
    heights = dot(found - base.corners[0], base.normal)
    dist = jnp.where(exists & (greater(*slants) > _FLAT), greater(heights, -depth), APART)
    pos = found - 0.5 * heights[:, None] * base.normal
    # The deepest point counts only where the faces have missed it.
    is_missed = dist.min() > -depth + 0.1 * abs(depth) + _TOLERANCE * a.size.min()
    dist = jnp.append(dist, jnp.where(is_missed, -depth, APART))
    pos = jnp.vstack([pos, on_second + 0.5 * depth * normal])
    dist, pos = outermost(dist, pos, normal)
    return points(dist, pos, normal)._replace(pos=pos)
