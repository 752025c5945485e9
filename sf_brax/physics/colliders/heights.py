"""A height field against a primitive: a few points of the geom against the triangles under them.

`reach` is the geom's size when the model was made. It fixes how many cells are looked at.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.physics.colliders.planes import CORNERS, face_towards
from sf_brax.physics.geometry import (
    APART,
    Geom,
    Points,
    Z,
    by_quadrant,
    dot,
    greater,
    least,
    lesser,
    points,
    sign,
    unit,
)
from sf_brax.physics.terrain import LINES, Terrain

# Beyond these, a geom that is large for the grid skips some cells, lines or places on its axis.
_MAX_CELLS, _MAX_LINES, _MAX_BALLS = 3, 6, 8
_SPHERE_POINTS = 3
Found = tuple[Array, Array, Array]  # distances, the geom's deepest points, normals


def _strided(count: float, most: int) -> tuple[int, int]:
    """How many to take of so many, and how far apart."""
    stride = math.ceil(count / most)
    return math.ceil(count / stride), stride


def _grid(counts: Any) -> Any:
    return np.stack(np.meshgrid(*map(np.arange, counts), indexing="ij"), -1)


def _in_world(field: Geom, found: Found, terrain: Terrain) -> Points:
    dist, deepest, normal = found
    dist = jnp.where(terrain.covers(deepest), dist, APART)
    return points(dist, field.world(deepest), normal @ field.mat.T)


def _to_triangle(corners: Array, centre: Array) -> tuple[Array, Array]:
    """The distance and the normal. A centre under the surface counts only for the one above it."""
    edges, offsets = jnp.roll(corners, -1, 0) - corners, centre - corners
    up, _ = unit(jnp.cross(edges[0], edges[1]))
    height = dot(offsets[0], up)
    along = lesser(greater(dot(offsets, edges) / dot(edges, edges), 0.0), 1.0)
    away = offsets - along[:, None] * edges
    _, nearest = least(dot(away, away), away)
    normal, dist = unit(nearest, up)
    turns = jnp.cross(edges, offsets)
    is_over = (jnp.where(height > 0, dot(turns, up), turns[:, 2]) >= 0).all()
    return jnp.where(is_over, height, jnp.where(height > 0, dist, APART)), jnp.where(
        is_over, up, normal
    )


def sphere(terrain: Terrain, reach: Any, field: Geom, ball: Geom) -> Points:
    """As in MuJoCo, each triangle that it touches makes a contact. The deepest few are kept."""
    centre, radius = field.local(ball.pos), ball.size[0]
    spans = [_strided(math.ceil(2 * reach[0] / step) + 1, _MAX_CELLS) for step in terrain.spacing]
    counts, strides = np.array(spans).T
    counts = np.minimum(counts, terrain.cells // strides)
    first = terrain.node(terrain.place_of(centre - radius), margin=counts * strides)
    nodes = terrain.point_of(first + _grid(counts + 1) * strides)
    start, end = nodes[:-1, :-1], nodes[1:, 1:]
    halves = [
        jnp.stack(x, -2) for x in ([start, nodes[1:, :-1], end], [start, end, nodes[:-1, 1:]])
    ]
    dist, normals = jax.vmap(_to_triangle, (0, None))(jnp.stack(halves).reshape(-1, 3, 3), centre)
    kept = []
    for _ in range(_SPHERE_POINTS):
        *nearest, index = least(dist, normals, jnp.arange(len(dist)))
        kept.append(nearest)
        dist = jnp.where(np.arange(len(dist)) == index, 2 * APART, dist)
    dist, normals = (jnp.stack(x) for x in zip(*kept, strict=True))
    return _in_world(field, (dist - radius, centre - radius * normals, normals), terrain)


def _over_triangles(terrain: Terrain, spots: Array) -> tuple[Array, Array]:
    """The distance of each point from the plane of the triangle under it, and that normal."""
    height, rise = terrain.surface(spots)
    normal = terrain.normal(rise)
    return (spots[:, 2] - height) * normal[:, 2], normal


def capsule(terrain: Terrain, reach: Any, field: Geom, rod: Geom) -> Points:
    """As a row of balls, half a cell apart. Each half of the row gives its deepest."""
    count = min(math.ceil(2 * reach[1] / terrain.spacing.min() + 0.5), _MAX_BALLS // 2)
    steps = np.linspace(1, -1, 2 * count)
    steps = np.concatenate([steps[:count], steps[: count - 1 : -1]])  # each from its end
    radius = rod.size[0]
    centres = field.local(rod.pos) + steps[:, None] * rod.size[1] * (rod.axis @ field.mat)
    dist, normals = _over_triangles(terrain, centres)
    halves = (x.reshape(2, count, *x.shape[1:]) for x in (dist, centres, normals))
    dist, centres, normals = jax.vmap(least)(*halves)
    return _in_world(field, (dist - radius, centres - radius * normals, normals), terrain)


def _edge_crossings(terrain: Terrain, start: Array, step: Array, length: float) -> Found:
    """Where an edge passes over the lines between triangles."""
    fractions, directions = [], []
    before, change = LINES @ terrain.place_of(start), LINES @ (step[:2] / terrain.spacing)
    for k, line in enumerate(LINES):
        most = math.floor(length * np.linalg.norm(line / terrain.spacing)) + 1
        count, stride = _strided(most, _MAX_LINES)
        towards = sign(change[k])
        ahead = jnp.ceil(towards * before[k]) - towards * before[k] + stride * np.arange(count)
        fractions.append(ahead * (1 / greater(abs(change[k]), 1e-9)))
        directions += [abs(line[::-1])] * count
    t, cells = jnp.concatenate(fractions), np.array(directions)
    spots = start + lesser(t, 1.0)[:, None] * step
    height, rise = terrain.surface(spots)
    ridges = jnp.column_stack([cells * terrain.spacing, dot(cells, rise)])
    normal, _ = unit(jnp.cross(ridges, step), Z)
    normal = normal * sign(normal[:, 2:])
    # Seen from above, an edge that nearly follows a ridge gives a normal that means nothing.
    normal = jnp.where(
        normal[:, 2:] > 0.7 * terrain.normal(rise)[:, 2:], normal, terrain.normal(rise)
    )
    return jnp.where(t < 1, (spots[:, 2] - height) * normal[:, 2], APART), spots, normal


def _peaks(terrain: Terrain, centre: Array, edges: Array, width: float) -> Found:
    """The grid's nodes under a face."""
    spans = [_strided(math.floor(width / step) + 1, _MAX_LINES) for step in terrain.spacing]
    counts, strides = np.array(spans).T
    first = terrain.place_of(centre - abs(edges).sum(0)) + 1
    nodes = terrain.point_of(terrain.node(first + _grid(counts).reshape(-1, 2) * strides))
    up, _ = unit(jnp.cross(edges[0], edges[1]))
    up = up * sign(up[2])
    dist = dot(centre - nodes, up)
    is_under = (abs((nodes - centre) @ edges.T) < dot(edges, edges)).all(1)
    return (
        jnp.where(is_under, dist, APART),
        nodes + dist[:, None] * up,
        jnp.tile(up, (len(dist), 1)),
    )


def box(terrain: Terrain, reach: Any, field: Geom, block: Geom) -> Points:
    """Its lowest face is deepest at a corner, where an edge crosses a ridge, or over a node.

    Each quarter of that face gives the deepest of those.
    """
    local = Geom(field.local(block.pos), field.mat.T @ block.mat, block.size)
    centre, edges = face_towards(local, jnp.asarray(-Z))
    edges = jnp.where(dot(edges[0], edges[0]) >= dot(edges[1], edges[1]), edges, edges[::-1])
    corners, (_, short, long) = centre + CORNERS @ edges, sorted(2 * reach)
    dist, normals = _over_triangles(terrain, corners)
    found = [(dist - 1e-6, corners, normals)]  # on level ground, corners win
    for k, length in enumerate([long, short] * 2):
        step = (CORNERS[(k + 1) % 4] - CORNERS[k]) @ edges
        found.append(_edge_crossings(terrain, corners[k], step, length))
    found.append(_peaks(terrain, centre, edges, math.hypot(short, long)))
    dist, spots, normals = (jnp.concatenate(x) for x in zip(*found, strict=True))
    dist, spots, normals = by_quadrant(dist, (spots - centre) @ edges.T, spots, normals)
    return _in_world(field, (dist, spots, normals), terrain)
