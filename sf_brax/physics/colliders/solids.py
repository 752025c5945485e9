"""What the convex collider needs to know of each kind of geom. All is in the geom's own frame."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.physics.colliders.planes import CORNERS, face_towards
from sf_brax.physics.geometry import Geom, Z, dot, least, lesser, sign, unit
from sf_brax.physics.hulls import Hull

_ENDS = np.array([[1.0], [1.0], [-1.0], [-1.0]], np.float32) * Z


class Face(NamedTuple):
    corners: Array  # [4, 3], in order around it
    normal: Array  # zeros if it is only a line


class Solid(NamedTuple):
    """Each function first takes the geom's size."""

    support: Callable[[Array, Array], Array]  # its furthest point in a direction
    core: Callable[[Array], Array]  # the half sizes of a box well inside it
    # Its flat part that looks most in a direction, given a point that it should reach towards.
    face: Callable[[Array, Array, Array], Face] | None = None


def _capsule_line(size: Array, direction: Array, _: Array) -> Face:
    return Face(size[1] * _ENDS + size[0] * direction, jnp.zeros(3))


def _cylinder_support(size: Array, direction: Array) -> Array:
    return size[0] * unit(direction * (1 - Z), 0.0)[0] + size[1] * sign(direction[2]) * Z


def _cylinder_core(size: Array) -> Array:
    wide, long = size[:2] - lesser(size[0], size[1])
    return jnp.stack([0.7 * wide, 0.7 * wide, long])


def _cylinder_face(size: Array, direction: Array, towards: Array) -> Face:
    """A cap stands in as a square within its rim."""
    normal, out = sign(direction[2]) * Z, size[0] * unit(towards * (1 - Z))[0]
    across = jnp.cross(Z, out)
    cap = size[1] * normal + jnp.stack([out, across, -out, -across])
    line = size[1] * _ENDS + size[0] * unit(direction * (1 - Z))[0]
    is_cap = abs(direction[2]) > 0.7
    return Face(jnp.where(is_cap, cap, line), jnp.where(is_cap, normal, 0.0))


def _box_face(size: Array, direction: Array, _: Array) -> Face:
    centre, edges = face_towards(Geom(jnp.zeros(3), jnp.eye(3), size), direction)
    return Face(centre + CORNERS @ edges, unit(centre)[0])


SPHERE = Solid(lambda size, direction: size[0] * direction, jnp.zeros_like)
CAPSULE = Solid(
    lambda size, direction: size[0] * direction + size[1] * sign(direction[2]) * Z,
    lambda size: size[1] * Z,
    _capsule_line,
)
ELLIPSOID = Solid(
    lambda size, direction: size * unit(size * direction)[0], lambda size: (size - size.min()) / 2
)
CYLINDER = Solid(_cylinder_support, _cylinder_core, _cylinder_face)
BOX = Solid(
    lambda size, direction: size * sign(direction), lambda size: size - size.min(), _box_face
)


def of_hull(hull: Hull) -> Solid:
    def support(_: Array, direction: Array) -> Array:
        vertices = jnp.asarray(hull.vertices)
        return least(-dot(vertices, direction), vertices)[1]

    def face(_: Array, direction: Array, __: Array) -> Face:
        normals, corners = jnp.asarray(hull.normals), jnp.asarray(hull.corners)
        return Face(*least(-dot(normals, direction), corners, normals)[1:])

    return Solid(support, lambda _: jnp.asarray(hull.core), face)
