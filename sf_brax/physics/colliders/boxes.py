"""Two boxes collide by the separating axis, and then a face clipped by a face, or two edges."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.physics.colliders.planes import CORNERS, face_towards
from sf_brax.physics.colliders.rounded import nearest_on_axes
from sf_brax.physics.geometry import (
    APART,
    Geom,
    Points,
    by_quadrant,
    dot,
    greater,
    least,
    lesser,
    points,
    sign,
    unit,
)

_FOR_FACES = 0.95  # of a face's overlap, which edges must beat, lest a resting box rock on them


def face_gaps(a: Geom, b: Geom) -> Array:
    """Return the boxes' gaps along the three axes of each. The distance is at least the largest."""
    slants, gap = abs(a.mat.T @ b.mat), b.pos - a.pos
    on_a = abs(gap @ a.mat) - a.size - slants @ b.size
    return jnp.concatenate([on_a, abs(gap @ b.mat) - b.size - a.size @ slants])


def _clipped(corners: Array) -> tuple[Array, Array]:
    """Return the corners of a parallelogram's part over the square [-1, 1]^2, and which exist.

    Each corner has two coordinates in that square's plane, and then a height.
    """
    steps = jnp.roll(corners, -1, 0) - corners
    towards, pace = sign(steps[:, :2]), 1 / greater(abs(steps[:, :2]), 1e-9)
    enters = greater(((-1 - towards * corners[:, :2]) * pace).max(1), 0.0)
    leaves = lesser(((1 - towards * corners[:, :2]) * pace).min(1), 1.0)
    on_edges = [corners + t[:, None] * steps for t in (enters, leaves)]
    # The square's own corners, in terms of the parallelogram's two edges.
    (u, v), offsets = (steps[0], -steps[3]), CORNERS - corners[0, :2]
    area = u[0] * v[1] - u[1] * v[0]
    scale = 1 / (area + 1e-12 * sign(area))
    s = (offsets[:, 0] * v[1] - offsets[:, 1] * v[0]) * scale
    t = (offsets[:, 1] * u[0] - offsets[:, 0] * u[1]) * scale
    covered = (abs(s - 0.5) < 0.5) & (abs(t - 0.5) < 0.5)
    under = jnp.column_stack([CORNERS, corners[0, 2] + s * u[2] + t * v[2]])
    crosses = enters <= leaves
    return jnp.concatenate([*on_edges, under]), jnp.concatenate(
        [crosses, crosses & (leaves < 1), covered]
    )


def _on_a_face(base: Geom, other: Geom, normal: Array) -> tuple[Array, Array]:
    """Return up to four distances and midpoints. `normal` is that of a face of `base`."""
    (centre, edges), (across, halves) = face_towards(base, normal), face_towards(other, -normal)
    axes = jnp.concatenate([edges / dot(edges, edges)[:, None], normal[None]])
    found, exists = _clipped((across + CORNERS @ halves - centre) @ axes.T)
    dist = jnp.where(exists, found[:, 2], APART)
    weights = jnp.where(dist < greater(dist.min(), 0.0) + 1e-4, 1.0, 0.0)
    middle = weights @ found[:, :2] / weights.sum()
    dist, flat = by_quadrant(dist, found[:, :2] - middle, found[:, :2])
    return dist, centre + flat @ edges + 0.5 * dist[:, None] * normal


def _edge(box: Geom, along: Array, direction: Array) -> tuple[Geom, Array]:
    """Return the edge furthest in a direction, as a geom with that axis, and its half length."""
    chosen = np.arange(3) == along
    centre = box.world(jnp.where(chosen, 0.0, sign(direction @ box.mat) * box.size))
    axis = jnp.where(chosen, box.mat, 0.0).sum(1)
    return Geom(centre, jnp.tile(axis[:, None], 3), box.size), jnp.where(
        chosen, box.size, 0.0
    ).sum()


def box_box(a: Geom, b: Geom) -> Points:
    gap = b.pos - a.pos
    overlap, normal, is_of_b = least(
        -face_gaps(a, b), jnp.concatenate([a.mat.T, b.mat.T]), jnp.arange(6) >= 3
    )
    normal = normal * sign(dot(normal, gap))
    base, other = jax.tree.map(lambda x, y: jnp.where(is_of_b, y, x), (a, b), (b, a))
    dist, pos = _on_a_face(base, other, jnp.where(is_of_b, -normal, normal))

    across, sines = unit(jnp.cross(a.mat.T[:, None], b.mat.T).reshape(9, 3))
    overlaps = abs(across @ a.mat) @ a.size + abs(across @ b.mat) @ b.size - abs(across @ gap)
    of_a, of_b = np.divmod(np.arange(9), 3)
    depth, across, on_a, on_b = least(
        jnp.where(sines > 1e-3, overlaps, jnp.inf), across, jnp.asarray(of_a), jnp.asarray(of_b)
    )
    across = across * sign(dot(across, gap))
    ends = nearest_on_axes(*_edge(a, on_a, across), *_edge(b, on_b, -across))
    by_edges = depth < lesser(_FOR_FACES * overlap, overlap) - 1e-6

    dist = jnp.where(by_edges, jnp.where(np.arange(4) == 0, -depth, APART), dist)
    normal = jnp.where(by_edges, across, normal)
    pos = jnp.where(by_edges, (ends[0] + ends[1]) / 2, pos)
    return points(dist, pos, normal)._replace(pos=pos)
