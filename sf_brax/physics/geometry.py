"""Geoms, points of contact, and the small pieces of vector algebra that colliders share."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

T = TypeVar("T")
APART = 1.0  # the distance of a point that is not in use, in metres
TINY = 1e-12
X, Y, Z = np.eye(3, dtype=np.float32)
_FOR_WIDTH = 5e-4
# Scenes are mostly square to the axes, and no corner should lie on the border of two quadrants.
_ASKEW = np.array([[0.9950042, 0.0998334], [-0.0998334, 0.9950042]], np.float32)


class Geom(NamedTuple):
    pos: Array
    mat: Array  # its axes are the columns
    size: Array

    @property
    def axis(self) -> Array:
        return self.mat[:, 2]

    def local(self, point: Array) -> Array:
        return (point - self.pos) @ self.mat

    def world(self, point: Array) -> Array:
        return self.pos + point @ self.mat.T


class Points(NamedTuple):
    """A point lies midway between the surfaces. Its frame's rows are the normal, which points from
    the first geom to the second, and two tangents.
    """

    dist: Array  # [point]
    pos: Array  # [point, 3]
    frame: Array  # [point, 3, 3]


def dot(a: Any, b: Any) -> Array:
    return jnp.sum(a * b, -1)


def greater(a: Any, b: Any) -> Array:
    """Return the larger in one instruction. `maximum` takes three, to pass on either's NaN."""
    return jnp.where(b > a, b, a)


def lesser(a: Any, b: Any) -> Array:
    return jnp.where(b < a, b, a)


def within(x: Any, bound: Any) -> Array:
    return lesser(greater(x, -bound), bound)


def sign(x: Array) -> Array:
    """Return the sign, which is never zero."""
    return jnp.where(x < 0, -1.0, 1.0)


def unit(v: Array, otherwise: Any = X) -> tuple[Array, Array]:
    """Return the direction and the length."""
    length = jnp.sqrt(dot(v, v))
    scaled = v * (1 / greater(length, TINY))[..., None]
    return jnp.where((length > TINY)[..., None], scaled, otherwise), length


def frame_of(normal: Array, hint: Array | None = None) -> Array:
    """Return a frame with MuJoCo's choice of tangents, which matters to a pyramidal cone."""
    usual = jnp.where(abs(normal[..., 1:2]) < 0.5, Y, Z)
    tangent, _ = unit(usual - normal * dot(normal, usual)[..., None])
    if hint is not None:
        tangent, _ = unit(hint - normal * dot(normal, hint)[..., None], tangent)
    return jnp.stack([normal, tangent, jnp.cross(normal, tangent)], -2)


def points(dist: Array, on_second: Array, normal: Array, hint: Array | None = None) -> Points:
    """Make contacts from the second geom's deepest points. A single one needs no point axis."""
    dist, on_second = jnp.atleast_1d(dist), jnp.atleast_2d(on_second)
    frames = jnp.broadcast_to(frame_of(normal, hint), (len(dist), 3, 3))
    return Points(dist, on_second - 0.5 * dist[:, None] * normal, frames)


def joined(parts: list[Any]) -> Any:
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *parts)


def least(scores: Array, *columns: Array) -> list[Array]:
    """Return the lowest score, and that row of each column. The first of equals wins."""
    index = jnp.argmin(scores)
    return [x.at[index].get(mode="promise_in_bounds") for x in (scores, *columns)]


def by_quadrant(dist: Array, flat: Array, *columns: Array) -> list[Array]:
    """Return `least` of the points in each quadrant of a plane. `flat` is `[point, 2]`."""
    quadrant = (flat[:, 0] < 0) + 2 * (flat[:, 1] < 0)
    scores = jnp.where(quadrant == np.arange(4)[:, None], dist, APART)
    return jax.vmap(lambda row: least(row, *columns))(scores)


def outermost(dist: Array, pos: Array, normal: Array) -> tuple[Array, Array]:
    """Return four points: the deepest in each quadrant around the middle of those that touch.

    Of those that are about as deep, the outermost wins, so that a flat face has a wide stance.
    """
    flat = (pos - pos[0]) @ frame_of(normal)[1:].T @ _ASKEW
    weights = jnp.where(dist < greater(dist.min(), 0.0) + 1e-5, 1.0, 0.0)
    flat = flat - weights @ flat / weights.sum()
    scores = jnp.where(dist < APART, dist - _FOR_WIDTH * abs(flat).sum(1), APART)
    scores, dist, pos = by_quadrant(scores, flat, dist, pos)
    return jnp.where(scores < APART, dist, APART), pos


def only_if(flag: Array | None, work: Callable[[], T], otherwise: Any = None) -> T:
    """Return `work()`, or else `otherwise`, or zeros. A kernel skips it if no lane needs it."""
    if flag is None:
        return work()
    if otherwise is None:
        work = jax.jit(work)  # so that it is traced once
        otherwise = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(work))
    result: T = jax.lax.cond(flag, work, lambda: jax.tree.map(jnp.asarray, otherwise))
    return result
