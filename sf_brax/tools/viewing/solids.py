"""Rays against a convex solid, whose points are relative to the camera."""

import numpy as np

from sf_brax.tools.viewing.parts import Floats, Solid


def _unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-20))


class Placed:
    def __init__(self, solid: Solid, frame: Floats) -> None:
        """`frame` is the solid's centre and the tips of its axes."""
        self._solid = solid
        self.corners: Floats = (frame[0] + solid.corners @ (frame[1:] - frame[0])).astype("f4")
        a, b, c = self.corners[solid.faces.T]
        self._normals = _unit(np.cross(b - a, c - a))
        self._offsets = (self._normals * a).sum(1)

    def _outline(self, facing: Floats) -> tuple[Floats, Floats]:
        """Return the starts and ends of the edges around the faces whose `facing` is positive."""
        is_front, faces = facing > 0, self._solid.faces
        is_edge = is_front[:, None] & ~is_front[self._solid.neighbours]
        return self.corners[faces[is_edge]], self.corners[np.roll(faces, -1, 1)[is_edge]]

    def inside_shadow(self, sun: Floats, points: Floats) -> Floats:
        """Return how deep in the shadow, seen from the sun, `[3, row, column]` points lie."""
        starts, ends = self._outline(self._normals @ sun)
        inward = _unit(np.cross(sun, ends - starts))
        depths = np.tensordot(inward, points, 1) - (inward * starts).sum(1)[:, None, None]
        return np.asarray(depths.min(0)) if len(starts) else np.full_like(points[0], -np.inf)

    def hit(self, rays: Floats) -> tuple[Floats, Floats, Floats] | None:
        """Return each ray's angle within the outline, distance to the surface, and normal.

        `None` if the camera is inside.
        """
        starts, ends = self._outline(-self._offsets)
        if not len(starts):
            return None
        inside = np.tensordot(_unit(np.cross(ends, starts)), rays, 1).min(0)
        normals, offsets = self._normals[self._offsets < 0], self._offsets[self._offsets < 0]
        distances = offsets[:, None, None] / np.minimum(np.tensordot(normals, rays, 1), -1e-6)
        return inside, distances.max(0), normals.T[:, distances.argmax(0)]
