"""A height field, and rays against it."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from sf_brax.tools.viewing.parts import Floats

_MOST_STEPS, _HALVINGS = 64, 5


@dataclass(frozen=True)
class HeightField:
    heights: Floats  # [y, x]
    corner: Floats  # where the first one lies
    spacing: Floats  # along x and y

    @functools.cached_property
    def _rimmed(self) -> Floats:
        """Pad the heights with the floor beyond their edges, which lies at their lowest."""
        low = self.heights.min()
        return np.pad(self.heights, (1, 2), constant_values=low).astype(np.float32)

    def _cells(self, x: Floats, y: Floats) -> tuple[Floats, ...]:
        """Return the heights at the corners of each point's cell, and the point's place in it."""
        (rows, columns), flat = self._rimmed.shape, self._rimmed.ravel()
        u = np.clip((x - float(self.corner[0])) / float(self.spacing[0]) + 1, 0, columns - 2)
        v = np.clip((y - float(self.corner[1])) / float(self.spacing[1]) + 1, 0, rows - 2)
        first = v.astype(int) * columns + u.astype(int)
        corners = [flat.take(first + step) for step in (0, 1, columns, columns + 1)]
        return *corners, u - np.floor(u), v - np.floor(v)

    def at(self, x: Floats, y: Floats) -> Floats:
        a, b, c, d, u, v = self._cells(x, y)
        return np.asarray(a + (b - a) * u + (c - a + (a - b - c + d) * u) * v)

    def normals(self, x: Floats, y: Floats) -> Floats:
        """Return the normals at these points, `[3, ...]`."""
        a, b, c, d, u, v = self._cells(x, y)
        rises = b - a + (a - b - c + d) * v, c - a + (a - b - c + d) * u
        slopes = [-rise / float(step) for rise, step in zip(rises, self.spacing, strict=True)]
        up = np.stack([*slopes, np.ones_like(a)])
        return np.asarray(up / np.linalg.norm(up, axis=0))

    def around(self, points: Floats, cells: int) -> "HeightField":
        """Return the part within so many cells of these points, `[point, 2]`."""
        places, sides = (points - self.corner) / self.spacing, self.heights.shape[::-1]
        low = np.clip(places.min(0).astype(int) - cells, 0, np.subtract(sides, 2))
        high = np.clip(places.max(0).astype(int) + cells, low + 2, sides)
        heights = self.heights[low[1] : high[1], low[0] : high[0]]
        return HeightField(heights, self.corner + low * self.spacing, self.spacing)

    def depths(self, eye: Floats, rays: Floats, furthest: float) -> Floats:
        """Return how far each of `[3, ...]` rays goes: to the floor, if it meets nothing near."""
        (x, y, z), start = rays.reshape(3, -1), eye.astype(np.float32)
        low, high = float(self.heights.min()), float(self.heights.max())
        pace = 1 / np.maximum(-z, 1e-4)
        near, depth = max(start[2] - high, 0) * pace, max(start[2] - low, 1e-3) * pace

        def is_under(which: Any, t: Floats) -> Any:
            ground = self.at(start[0] + x[which] * t, start[1] + y[which] * t)
            return np.asarray(start[2] + z[which] * t <= ground + 1e-6)

        steps = np.maximum((np.minimum(depth, furthest) - near) / _MOST_STEPS, self.spacing.min())
        going, met = np.flatnonzero((z < 0) & (near < furthest)), []
        for count in range(1, _MOST_STEPS + 1):
            t = (near[going] + count * steps[going]).astype(np.float32)
            hits = is_under(going, t)
            depth[going[hits]] = t[hits]
            met.append(going[hits])
            going = going[~hits]
        which = np.concatenate(met)
        for halving in range(1, _HALVINGS + 1):
            t = (depth[which] - steps[which] / 2**halving).astype(np.float32)
            depth[which] = np.where(is_under(which, t), t, depth[which])
        return np.asarray(depth.reshape(rays.shape[1:]), np.float32)
