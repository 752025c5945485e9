"""Spheres and capsules against each other, and against boxes and cylinders."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.physics.geometry import (
    APART,
    Geom,
    Points,
    Z,
    dot,
    greater,
    lesser,
    points,
    sign,
    unit,
    within,
)

# From a solid's size and a point in its frame, to the signed distance and its gradient.
Solid = Callable[[Array, Array], tuple[Array, Array]]
_HALVINGS = 10
_PROJECTIONS = 8


def to_box(size: Array, point: Array) -> tuple[Array, Array]:
    """Return a point's signed distance to a box, and its gradient. This also serves a rectangle."""
    beyond = abs(point) - size
    nearest = np.arange(len(size)) == jnp.argmax(beyond)
    direction, outside = unit(greater(beyond, 0.0), nearest)
    return outside + lesser(beyond.max(), 0.0), direction * sign(point)


def to_cylinder(size: Array, point: Array) -> tuple[Array, Array]:
    outwards, radius = unit(point * (1 - Z))
    dist, (radial, axial) = to_box(size[:2], jnp.stack([radius, point[2]]))
    return dist, radial * outwards + axial * Z


def nearest_on_axes(a: Geom, half_a: Array, b: Geom, half_b: Array) -> tuple[Array, Array]:
    """Return the closest points of two segments, which lie along the geoms' axes."""
    gap, slant = b.pos - a.pos, dot(a.axis, b.axis)
    on_a, on_b = dot(gap, a.axis), dot(gap, b.axis)
    s = within((on_a - slant * on_b) / greater(1 - slant * slant, 1e-6), half_a)
    t = within(slant * s - on_b, half_b)
    return a.pos + within(on_a + slant * t, half_a) * a.axis, b.pos + t * b.axis


def _balls(a: Array, radius_a: Array, b: Array, radius_b: Array) -> Points:
    normal, length = unit(b - a)
    return points(length - radius_a - radius_b, b - radius_b * normal, normal)


def sphere_sphere(a: Geom, b: Geom) -> Points:
    return _balls(a.pos, a.size[0], b.pos, b.size[0])


def sphere_capsule(ball: Geom, rod: Geom) -> Points:
    along = within(dot(ball.pos - rod.pos, rod.axis), rod.size[1])
    return _balls(ball.pos, ball.size[0], rod.pos + along * rod.axis, rod.size[0])


def capsule_capsule(a: Geom, b: Geom) -> Points:
    on_a, on_b = nearest_on_axes(a, a.size[1], b, b.size[1])
    return _balls(on_a, a.size[0], on_b, b.size[0])


def _balls_on(solid: Solid, centres: Array, radius: Array, block: Geom) -> Points:
    """`centres` are in the block's frame."""
    dist, outwards = jax.vmap(solid, (None, 0))(block.size, centres)
    return points(
        dist - radius, block.world(centres - dist[:, None] * outwards), -outwards @ block.mat.T
    )


def sphere_box(ball: Geom, block: Geom) -> Points:
    return _balls_on(to_box, block.local(ball.pos)[None], ball.size[0], block)


def sphere_cylinder(ball: Geom, drum: Geom) -> Points:
    return _balls_on(to_cylinder, drum.local(ball.pos)[None], ball.size[0], drum)


def _deepest_along(solid: Solid, size: Array, centre: Array, half: Array) -> Array:
    """Find the t in [-1, 1] of the deepest `centre + t * half`, by the convex distance's slope."""

    def halve(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        t, reach = state
        return t - reach * sign(dot(solid(size, centre + t * half)[1], half)), reach / 2

    start = jnp.zeros((), centre.dtype)
    deepest: Array = jax.lax.fori_loop(0, _HALVINGS, halve, (start, start + 0.5))[0]
    return deepest


def capsule_cylinder(rod: Geom, drum: Geom) -> Points:
    centre, half = drum.local(rod.pos), rod.size[1] * rod.axis @ drum.mat
    t = _deepest_along(to_cylinder, drum.size, centre, half)
    return _balls_on(to_cylinder, (centre + t * half)[None], rod.size[0], drum)


def capsule_box(rod: Geom, block: Geom) -> Points:
    """Return the deepest point, and the far end of the part that lies over the box."""
    centre, half = block.local(rod.pos), rod.size[1] * rod.axis @ block.mat
    first = _deepest_along(to_box, block.size, centre, half)
    _, normal = to_box(block.size, centre + first * half)
    # Along the axes that the normal leaves free, the segment runs off the box at these.
    exits = (np.array([[1.0], [-1.0]]) * sign(half) * block.size - centre) / (
        half + 1e-9 * sign(half)
    )
    is_free = abs(normal) < 0.5
    high = lesser(jnp.where(is_free, exits[0], 1.0).min(), 1.0)
    low = greater(jnp.where(is_free, exits[1], -1.0).max(), -1.0)
    second = within(jnp.where(high - first > first - low, high, low), 1.0)
    found = _balls_on(
        to_box, centre + jnp.stack([first, second])[:, None] * half, rod.size[0], block
    )
    is_used = jnp.stack([True, abs(second - first) > 0.05])
    return found._replace(dist=jnp.where(is_used, found.dist, APART))


def cylinder_reach(drum: Geom, directions: Array) -> Array:
    """Return how far the cylinder extends from its centre."""
    slant = dot(directions, drum.axis)
    return drum.size[1] * abs(slant) + drum.size[0] * jnp.sqrt(greater(1 - slant * slant, 0.0))


def cylinder_cylinder(a: Geom, b: Geom) -> Points:
    """Return one point. Projections between the cores suggest a normal, beside the usual ones."""

    def onto(drum: Geom, point: Array) -> Array:
        core = drum.size - 0.3 * lesser(drum.size[0], drum.size[1])
        dist, outwards = to_cylinder(core, drum.local(point))
        return point - greater(dist, 0.0) * (drum.mat @ outwards)

    on_a, on_b = nearest_on_axes(a, a.size[1], b, b.size[1])
    sideways, _ = unit(on_b - on_a)
    on_b = jax.lax.fori_loop(0, _PROJECTIONS, lambda _, point: onto(b, onto(a, point)), on_b)
    on_a = onto(a, on_b)
    normals = jnp.stack([unit(on_b - on_a)[0], sideways, a.axis, b.axis])
    apart = dot(normals, b.pos - a.pos)
    gaps = abs(apart) - cylinder_reach(a, normals) - cylinder_reach(b, normals)
    best = jnp.argmax(gaps)
    normal = (normals * sign(apart)[:, None])[best]
    return points(gaps[best], (on_a + on_b + gaps[best] * normal) / 2, normal)
