"""A height field as a surface of triangles. Each cell is cut from its lowest corner to its highest.

Places on it are in cells from its first corner, `[..., 2]`, unless they are called points.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.physics.geometry import Z, greater, lesser, unit

# The three families of lines between triangles are where these are whole numbers.
LINES = np.array([[1, 0], [0, 1], [1, -1]], np.float32)


class Terrain(NamedTuple):
    heights: Array  # flat, row by row, from 0 to 1
    size: Any  # MuJoCo's: half its width and its length, its top, and the depth of its base
    cells: Any  # along x and y

    @classmethod
    def of(cls, model: Any, geom: int) -> "Terrain":
        k = model.geom_dataid[geom]
        rows, columns, start = model.hfield_nrow[k], model.hfield_ncol[k], model.hfield_adr[k]
        heights = jnp.asarray(model.hfield_data)[start : start + rows * columns]
        return cls(heights, np.float32(model.hfield_size[k]), np.array([columns - 1, rows - 1]))

    @property
    def spacing(self) -> Any:
        return np.float32(2 * self.size[:2] / self.cells)

    def place_of(self, point: Array) -> Array:
        place: Array = (point[..., :2] + self.size[:2]) / self.spacing
        return place

    def covers(self, point: Array) -> Array:
        is_within = jnp.all(abs(point[..., :2]) <= self.size[:2], -1)
        return jnp.logical_and(is_within, point[..., 2] > -self.size[3])

    def node(self, place: Array, margin: Any = 0) -> Array:
        """Return the node at or before a place, as integers, `margin` cells from the far sides."""
        last = np.float32(self.cells - margin)
        return jnp.where(place > 0, lesser(place, last), 0.0).astype(jnp.int32)

    def _height(self, index: Array) -> Array:
        height: Array = self.heights.at[index].get(mode="promise_in_bounds") * self.size[2]
        return height

    def _index(self, node: Array) -> Array:
        return node[..., 0] + node[..., 1] * int(self.cells[0] + 1)

    def point_of(self, node: Array) -> Array:
        flat = node * self.spacing - self.size[:2]
        return jnp.concatenate([flat, self._height(self._index(node))[..., None]], -1)

    def surface(self, point: Array) -> tuple[Array, Array]:
        """Return the height under a point, and the rise there per cell along x and y."""
        place = self.place_of(point)
        node = self.node(place, margin=1)
        index, row, inside = self._index(node), int(self.cells[0] + 1), place - node
        x_first = inside[..., 0] >= inside[..., 1]
        start, turn = self._height(index), self._height(index + jnp.where(x_first, 1, row))
        first, second = turn - start, self._height(index + row + 1) - turn
        rise = jnp.stack([jnp.where(x_first, first, second), jnp.where(x_first, second, first)], -1)
        return start + (rise * inside).sum(-1), rise

    def normal(self, rise: Array) -> Array:
        slope = rise / self.spacing
        return unit(jnp.concatenate([-slope, jnp.ones_like(slope[..., :1])], -1), Z)[0]


def ray(terrain: Terrain, start: Array, direction: Array) -> Array:
    """Return the distance to the first hit, or infinity, in the terrain's own frame.

    Between two lines the gap to the surface is linear, so it is taken on each line in turn.
    """
    x, y, top, base = terrain.size
    pace = 1 / jnp.where(abs(direction) > 1e-9, direction, 1e-9)
    walls = (np.array([[-x, -y, -base], [x, y, top + 1e-4]]) - start) * pace
    enters, leaves = greater(walls.min(0).max(), 0.0), walls.max(0).min()

    def gap_at(t: Array) -> Array:
        point = start + t * direction
        return point[2] - terrain.surface(point)[0]

    rates = LINES @ (direction[:2] / terrain.spacing)
    across = (LINES @ terrain.place_of(start + enters * direction)) * jnp.where(rates < 0, -1, 1)
    periods = 1 / greater(abs(rates), 1e-9)
    first_gap = gap_at(enters)

    def goes_on(state: tuple[Array, ...]) -> Array:
        t, _, _, hit = state
        return jnp.logical_and(t < leaves, jnp.isinf(hit))

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        t, gap, crossings, _ = state
        later = lesser(crossings.min(), leaves)
        new_gap = gap_at(later)
        hit = jnp.where(
            (gap > 0) != (new_gap > 0), t + (later - t) * gap / (gap - new_gap), jnp.inf
        )
        return later, new_gap, jnp.where(crossings <= later, crossings + periods, crossings), hit

    on_a_wall = (first_gap <= 0) & (enters > 0) & (enters <= leaves)
    crossings = enters + (jnp.floor(across) + 1 - across) * periods
    initial: tuple[Array, ...] = enters, first_gap, crossings, jnp.where(on_a_wall, enters, jnp.inf)
    hit = jax.lax.while_loop(goes_on, advance, initial)[3]
    from_inside = jnp.isinf(hit) & (first_gap <= 0) & (enters <= leaves)
    return jnp.where(from_inside, leaves, hit)
