"""A plane against a primitive, with the same points as MuJoCo, or against a hull."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.physics.geometry import APART, Geom, Points, dot, outermost, points, sign, unit
from sf_brax.physics.hulls import Hull

CORNERS = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]], np.float32)  # in order around a face


def _above(plane: Geom, lowest: Array, hint: Array | None = None) -> Points:
    return points(dot(lowest - plane.pos, plane.axis), lowest, plane.axis, hint)


def sphere(plane: Geom, ball: Geom) -> Points:
    return _above(plane, ball.pos - ball.size[0] * plane.axis)


def capsule(plane: Geom, rod: Geom) -> Points:
    ends = rod.pos + np.array([[1.0], [-1.0]]) * rod.size[1] * rod.axis
    return _above(plane, ends - rod.size[0] * plane.axis, hint=rod.axis)


def ellipsoid(plane: Geom, egg: Geom) -> Points:
    up, _ = unit(plane.axis @ egg.mat * egg.size)
    return _above(plane, egg.world(-up * egg.size))


def cylinder(plane: Geom, drum: Geom) -> Points:
    """Return the lowest point of each rim, and two more that make a triangle on the lower one."""
    down = -sign(dot(plane.axis, drum.axis)) * drum.axis
    out, _ = unit(down * dot(plane.axis, down) - plane.axis, drum.mat[:, 0])
    rim, half = out * drum.size[0], down * drum.size[1]
    side = jnp.cross(rim, down) * 0.75**0.5
    offsets = [half + rim, rim - half, half - rim / 2 + side, half - rim / 2 - side]
    return _above(plane, drum.pos + jnp.stack(offsets))


def face_towards(box: Geom, direction: Array) -> tuple[Array, Array]:
    """Return the centre of the face that looks most that way, and its two half edges, `[2, 3]`."""
    slants = direction @ box.mat
    x, y, z = abs(slants)
    on_z = (z >= x) & (z >= y)
    on_x = ~on_z & (x >= y)
    halves = box.mat.T * box.size[:, None]
    out = halves * sign(slants)[:, None]
    centre = box.pos + jnp.where(on_z, out[2], jnp.where(on_x, out[0], out[1]))
    edges = jnp.where(on_x, halves[1], halves[0]), jnp.where(on_z, halves[1], halves[2])
    return centre, jnp.stack(edges)


def box(plane: Geom, block: Geom) -> Points:
    centre, edges = face_towards(block, -plane.axis)
    corners = centre + CORNERS @ edges
    found = _above(plane, corners)
    is_low = dot(corners - block.pos, plane.axis) <= 0
    return found._replace(dist=jnp.where(is_low, found.dist, APART))


def hull(shape: Hull, plane: Geom, mesh: Geom) -> Points:
    vertices, up = jnp.asarray(shape.vertices), plane.axis @ mesh.mat
    heights = vertices @ up + dot(mesh.pos - plane.pos, plane.axis)
    dist, lowest = outermost(heights, vertices, up)
    return points(dist, mesh.world(lowest), plane.axis)
