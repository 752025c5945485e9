"""Whether two things touch follows from their poses, so it is the same in every physics."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.errors import UsageError
from sf_brax.physics.colliders.table import COLLIDERS
from sf_brax.physics.geometry import Geom
from sf_brax.robots.assembly import GROUND
from sf_brax.robots.outline import CORNERS
from sf_brax.robots.primitives import nearest_primitive
from sf_brax.robots.skeleton import BOX, CAPSULE
from sf_brax.tasks.scene import SIMPLE_SHAPES
from sf_brax.tasks.terms import Event

if TYPE_CHECKING:
    from sf_brax.tasks.moment import Moment

_WITHIN = 0.001  # metres
_GROWTH = {BOX: np.ones(3)}  # of a size. The others grow by their radius


def _geoms(m: Moment, name: str) -> list[tuple[int, Geom]]:
    """Return the kinds and poses of a link's or an object's primitives, each a little larger."""
    number = m.scene.locate(name)[0]
    link, simple = m.scene.links[number], m.scene.assets.get(SIMPLE_SHAPES, {})
    shapes = [simple[number]] if number in simple else [x for x in link.shapes if x.collides]
    if not shapes:
        raise UsageError(f"{name!r} has no collision shapes, so it touches nothing")
    events = [(x, m.info[k]) for k, x in m.terms.items() if isinstance(x, Event) and k in m.info]
    scales = {k: x for event, state in events for k, x in event.scales(m.scene, state).items()}
    scale, turn, geoms = scales.get(link.name, 1.0), m.data.xmat[number + 1], []
    for shape in map(nearest_primitive, shapes):
        centre = m.data.xpos[number + 1] + turn @ (scale * (shape.centre - link.origin))
        size = scale * shape.size + _WITHIN / 2 * _GROWTH.get(shape.kind, np.eye(3)[0])
        geoms.append((shape.kind, Geom(centre, turn @ shape.axes, jnp.asarray(size))))
    return geoms


def _clearance(m: Moment, kind: int, geom: Geom) -> Array:
    """A box is nearest to the ground at a corner, and a capsule at the ball of an end."""
    if kind == BOX:
        points, radius = geom.pos + (CORNERS * geom.size) @ geom.mat.T, jnp.zeros(())
    else:
        half = geom.axis * geom.size[1] * (kind == CAPSULE)
        points, radius = jnp.stack([geom.pos + half, geom.pos - half]), geom.size[0]
    return (points[:, 2] - m.ground(points)).min() - radius - _WITHIN / 2


def touches(m: Moment, first: str, second: str) -> Array:
    if GROUND in (first, second):
        geoms = _geoms(m, second if first == GROUND else first)
        return jnp.stack([_clearance(m, *each) for each in geoms]).min() < 0
    gaps = []
    for pair in itertools.product(_geoms(m, first), _geoms(m, second)):
        (one, a), (other, b) = sorted(pair, key=lambda each: each[0])
        gaps.append(COLLIDERS[one, other].collide(a, b).dist.min())
    return jnp.stack(gaps).min() < 0
