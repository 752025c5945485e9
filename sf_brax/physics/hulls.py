"""A mesh collides by its convex hull, which is prepared here, before the model moves."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
from scipy.spatial import ConvexHull

Floats = npt.NDArray[np.floating[Any]]
MAX_VERTICES = 64
_CLOSE = 0.01  # of its longest side: a larger hull is thinned if it then is this close
_COPLANAR = 0.9999  # the cosine between two triangles of one face


@dataclass(frozen=True, eq=False)
class Hull:
    vertices: Floats
    normals: Floats  # of its faces
    corners: Floats  # [face, 4, 3], in order around each. A triangle repeats one
    core: Floats  # the half sizes of a flat box that lies well inside
    error: float  # by how much the mesh sticks out, in metres, if its hull was thinned


def thinned(points: Floats, most: int, tolerance: float) -> tuple[Floats, float]:
    """Return so few of the points' outermost as are within the tolerance, and how close they are.

    The point that sticks out furthest is added, time after time.
    """
    points = points[ConvexHull(points).vertices]
    kept, offsets = [int(points[:, 0].argmin())], points - points[points[:, 0].argmin()]
    for _ in range(3):  # a tetrahedron
        kept.append(int(np.linalg.norm(offsets, axis=1).argmax()))
        along = offsets[kept[-1]] / np.linalg.norm(offsets[kept[-1]])
        offsets = offsets - np.outer(offsets @ along, along)
    while True:
        planes = ConvexHull(points[kept]).equations
        outside = (points @ planes[:, :3].T + planes[:, 3]).max(1)
        if outside.max() <= tolerance or len(kept) == most:
            return points[kept], float(outside.max())
        kept.append(int(outside.argmax()))


def _quadrilateral(points: Floats, normal: Floats) -> Floats:
    """Return four of a face's corners, dropping those that add the least area."""
    flat = (points - points.mean(0)) @ np.linalg.svd(normal[None])[2][1:].T
    ring = points[np.argsort(np.arctan2(flat[:, 1], flat[:, 0]))]
    while len(ring) > 4:
        ears = np.cross(np.roll(ring, 1, 0) - ring, np.roll(ring, -1, 0) - ring)
        ring = np.delete(ring, np.linalg.norm(ears, axis=1).argmin(), 0)
    return np.asarray(ring[np.minimum(np.arange(4), len(ring) - 1)])


def _core(vertices: Floats, planes: Floats) -> Floats:
    sizes = abs(vertices).max(0)
    spare, heights = sizes - sizes.min(), -planes[:, 3]
    reaches = (abs(planes[:, :3]) @ spare).clip(1e-12)
    return np.asarray(spare * np.clip(((heights - heights.min() / 2) / reaches).min(), 0, 1))


@functools.lru_cache(256)
def _hull(data: bytes) -> Hull | None:
    vertices: Any = np.frombuffer(data).reshape(-1, 3)
    error = 0.0
    if len(vertices) > MAX_VERTICES:
        size = np.ptp(vertices, axis=0).max()
        vertices, error = thinned(vertices, MAX_VERTICES, _CLOSE * size / 10)
        if error > _CLOSE * size:
            return None
    found = ConvexHull(vertices)
    normals, triangles = found.equations[:, :3], vertices[found.simplices]
    sides = triangles[:, 1:] - triangles[:, :1]
    largest_first = np.argsort(-np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1))
    left, faces = np.ones(len(normals), bool), []
    for k in largest_first:
        if left[k]:
            same = left & (normals @ normals[k] > _COPLANAR)
            left &= ~same
            corners = _quadrilateral(vertices[np.unique(found.simplices[same])], normals[k])
            faces.append((normals[k], corners))
    of_faces, corners = (np.array(x, np.float32) for x in zip(*faces, strict=True))
    core = _core(vertices, found.equations).astype(np.float32)
    return Hull(vertices.astype(np.float32), of_faces, corners, core, max(error, 0.0))


def hull_vertices(model: Any, mesh: int) -> Floats:
    """Return those of MuJoCo's own hull. `model` is MJX's or MuJoCo's."""
    vertices = np.array(model.mesh_vert, float)[model.mesh_vertadr[mesh] :]
    if model.mesh_graphadr[mesh] < 0:
        return vertices[: model.mesh_vertnum[mesh]]
    graph = np.asarray(model.mesh_graph)[model.mesh_graphadr[mesh] :]
    return np.asarray(vertices[graph[2 + graph[0] : 2 + 2 * graph[0]]])


def hull_of(model: Any, mesh: int) -> Hull | None:
    """Return None if the hull is too large, and too round to be thinned."""
    return _hull(hull_vertices(model, mesh).tobytes())
