"""A height field against a primitive: a few points of the geom against the triangles under them.

`reach` is the geom's size when the model was made. It fixes how many cells are looked at.
"""

import math
from typing import Any, NamedTuple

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
    joined,
    least,
    lesser,
    points,
    sign,
    unit,
)
from sf_brax.physics.terrain import LINES, Terrain

# Beyond these, a geom that is large for the grid skips some cells or lines.
_MAX_CELLS, _MAX_LINES = 3, 6
_FOR_CORNERS = 2e-5  # metres
_SPHERE_POINTS, _SIDES = 3, np.array([[1.0], [-1.0]])
Found = tuple[Array, Array, Array]  # distances, the geom's deepest points, normals


def _strided(count: float, most: int) -> tuple[int, int]:
    """Return how many to take of so many, and how far apart."""
    stride = math.ceil(count / most)
    return math.ceil(count / stride), stride


def _grid(counts: Any) -> Any:
    return np.stack(np.meshgrid(*map(np.arange, counts), indexing="ij"), -1)


def _in_world(field: Geom, found: Found, terrain: Terrain) -> Points:
    dist, deepest, normal = found
    dist = jnp.where(terrain.covers(deepest), dist, APART)
    return points(dist, field.world(deepest), normal @ field.mat.T)


def _to_triangle(corners: Array, centre: Array) -> tuple[Array, Array, Array]:
    """Return the distance, its direction and the triangle's normal.

    A centre under the surface counts only for the triangle above it.
    """
    edges, offsets = jnp.roll(corners, -1, 0) - corners, centre - corners
    up, _ = unit(jnp.cross(edges[0], edges[1]))
    height = dot(offsets[0], up)
    along = lesser(greater(dot(offsets, edges) / dot(edges, edges), 0.0), 1.0)
    away = offsets - along[:, None] * edges
    _, nearest = least(dot(away, away), away)
    normal, dist = unit(nearest, up)
    turns = jnp.cross(edges, offsets)
    is_over = (jnp.where(height > 0, dot(turns, up), turns[:, 2]) >= 0).all()
    dist = jnp.where(is_over, height, jnp.where(height > 0, dist, APART))
    return dist, jnp.where(is_over, up, normal), up


def _nodes_under(terrain: Terrain, reach: Any, centre: Array, radius: Array) -> Array:
    spans = [_strided(math.ceil(2 * reach[0] / step) + 1, _MAX_CELLS) for step in terrain.spacing]
    counts, strides = np.array(spans).T
    counts = np.minimum(counts, terrain.cells // strides)
    first = terrain.node(terrain.place_of(centre - radius), margin=counts * strides)
    return terrain.point_of(first + _grid(counts + 1) * strides)


def sphere_clearance(terrain: Terrain, reach: Any, field: Geom, ball: Geom) -> Array:
    """Return a lower bound on the ball's distance from the surface."""
    centre, radius = field.local(ball.pos), ball.size[0]
    return centre[2] - radius - _nodes_under(terrain, reach, centre, radius)[..., 2].max()


def sphere(terrain: Terrain, reach: Any, field: Geom, ball: Geom) -> Points:
    """As in MuJoCo, each triangle that it touches makes a contact. The deepest few are kept."""
    centre, radius = field.local(ball.pos), ball.size[0]
    nodes = _nodes_under(terrain, reach, centre, radius)
    start, end = nodes[:-1, :-1], nodes[1:, 1:]
    halves = [
        jnp.stack(x, -2) for x in ([start, nodes[1:, :-1], end], [start, end, nodes[:-1, 1:]])
    ]
    triangles = jnp.stack(halves).reshape(-1, 3, 3)
    dist, normals, ups = jax.vmap(_to_triangle, (0, None))(triangles, centre)
    # Only the nearest edge stands out of the surface. The others would catch a ball that slides.
    normals = jnp.where((dist < dist.min() + 1e-6)[:, None], normals, ups)
    kept = []
    for _ in range(_SPHERE_POINTS):
        *nearest, index = least(dist, normals, jnp.arange(len(dist)))
        kept.append(nearest)
        dist = jnp.where(np.arange(len(dist)) == index, 2 * APART, dist)
    dist, normals = (jnp.stack(x) for x in zip(*kept, strict=True))
    return _in_world(field, (dist - radius, centre - radius * normals, normals), terrain)


class _Spots(NamedTuple):
    """Spots are where a geom may be deepest. Only the chosen few get a normal."""

    gap: Array  # straight down to the surface
    point: Array
    edge: Array  # the geom's, or zeros
    ridge: Array  # the way of the line under that edge, in cells. Zeros at a corner, -1 on a node


def _spots(gap: Array, point: Array, edge: Any = 0.0, ridge: Any = 0.0) -> _Spots:
    edge, ridge = (jnp.broadcast_to(x, (len(gap), n)) for x, n in [(edge, 3), (ridge, 2)])
    return _Spots(gap, point, edge, ridge)


def _corners(terrain: Terrain, corners: Array) -> _Spots:
    """Corners win on an even surface, so that the lines between its triangles catch nothing."""
    return _spots(corners[:, 2] - terrain.surface(corners)[0] - _FOR_CORNERS, corners)


def _crossings(terrain: Terrain, start: Array, edge: Array, length: float) -> _Spots:
    """Return where an edge passes over the lines between triangles."""
    crossed = np.floor(length * np.linalg.norm(LINES / terrain.spacing, axis=1)) + 1
    spans = [_strided(most, _MAX_LINES) for most in crossed]
    family = np.repeat(np.arange(3), [count for count, _ in spans])
    further = np.concatenate([stride * np.arange(count) for count, stride in spans])
    lines = LINES[family]
    before, change = lines @ terrain.place_of(start), lines @ (edge[:2] / terrain.spacing)
    before = before * sign(change)
    t = (jnp.ceil(before) - before + further) * (1 / greater(abs(change), 1e-9))
    spots = start + lesser(t, 1.0)[:, None] * edge
    gap = jnp.where(t < 1, spots[:, 2] - terrain.surface(spots)[0], APART)
    return _spots(gap, spots, edge, abs(lines[:, ::-1]))


def _normals(terrain: Terrain, spots: _Spots) -> tuple[Array, Array]:
    """Return normals across edge and ridge, or else the triangle's, and the unfavoured gaps."""
    _, rise = terrain.surface(spots.point)
    ridges = jnp.column_stack([spots.ridge * terrain.spacing, dot(spots.ridge, rise)])
    across, up = unit(jnp.cross(ridges, spots.edge))[0], terrain.normal(rise)
    across = across * sign(across[:, 2:])
    # Seen from above, an edge that nearly follows a ridge gives a normal that means nothing.
    normals = jnp.where(across[:, 2:] > 0.7 * up[:, 2:], across, up)
    return normals, spots.gap + jnp.where(spots.ridge.any(1), 0.0, _FOR_CORNERS)


def capsule(terrain: Terrain, reach: Any, field: Geom, rod: Geom) -> Points:
    """A capsule is deepest at an end or where its axis crosses a ridge. Each half gives a point."""
    centre, half = field.local(rod.pos), rod.size[1] * (rod.axis @ field.mat)
    ends = centre + _SIDES * half
    tips, crossings = _corners(terrain, ends), _crossings(terrain, ends[1], 2 * half, 2 * reach[1])
    # A ball on a slope touches it sooner than the gap under its centre says.
    tips = tips._replace(gap=tips.gap - rod.size[0] * (1 / _normals(terrain, tips)[0][:, 2] - 1))
    lifts = rod.size[0] * (1 / _normals(terrain, crossings)[0][:, 2] - 1)
    spots = joined([tips, crossings._replace(gap=crossings.gap - lifts)])
    is_ahead = dot(spots.point - centre, half) > 0
    gaps = jnp.where(jnp.stack([is_ahead, ~is_ahead]), spots.gap, APART)
    chosen = _Spots(*jax.vmap(lambda row: least(row, *spots[1:]))(gaps))
    normals, gaps = _normals(terrain, chosen)
    dist = (gaps - rod.size[0]) * normals[:, 2]
    return _in_world(field, (dist, chosen.point - rod.size[0] * normals, normals), terrain)


def _peaks(terrain: Terrain, centre: Array, edges: Array, up: Array, width: float) -> _Spots:
    """Return the grid's nodes under a face."""
    spans = [_strided(math.floor(width / step) + 1, _MAX_LINES) for step in terrain.spacing]
    counts, strides = np.array(spans).T
    first = terrain.place_of(centre - abs(edges).sum(0)) + 1
    nodes = terrain.point_of(terrain.node(first + _grid(counts).reshape(-1, 2) * strides))
    gap = dot(centre - nodes, up) * (1 / up[2])
    spots = nodes + gap[:, None] * Z
    is_under = (abs((spots - centre) @ edges.T) < dot(edges, edges)).all(1)
    return _spots(jnp.where(is_under, gap, APART), spots, ridge=-1.0)


def box(terrain: Terrain, reach: Any, field: Geom, block: Geom) -> Points:
    """A box's lowest face is deepest at a corner, where an edge crosses a ridge, or over a node.

    Each quarter of that face gives the deepest of those.
    """
    local = Geom(field.local(block.pos), field.mat.T @ block.mat, block.size)
    centre, edges = face_towards(local, jnp.asarray(-Z))
    edges = jnp.where(dot(edges[0], edges[0]) >= dot(edges[1], edges[1]), edges, edges[::-1])
    corners, (_, short, long) = centre + CORNERS @ edges, sorted(2 * reach)
    up, _ = unit(jnp.cross(edges[0], edges[1]))
    up, found = up * sign(up[2]), [_corners(terrain, corners)]
    for k, length in enumerate([long, short] * 2):
        edge = (CORNERS[(k + 1) % 4] - CORNERS[k]) @ edges
        found.append(_crossings(terrain, corners[k], edge, length))
    spots = joined([*found, _peaks(terrain, centre, edges, up, math.hypot(short, long))])
    chosen = _Spots(*by_quadrant(spots.gap, (spots.point - centre) @ edges.T, *spots[1:]))
    normals, gaps = _normals(terrain, chosen)
    normals = jnp.where(chosen.ridge[:, :1] < 0, up, normals)
    return _in_world(field, (gaps * normals[:, 2], chosen.point, normals), terrain)
