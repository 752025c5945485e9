"""Whether two things touch follows from their poses, so it is the same in every physics."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.errors import UsageError
from sf_brax.physics.colliders import convex, solids
from sf_brax.physics.colliders.table import COLLIDERS, SOLIDS
from sf_brax.physics.geometry import Geom, dot, least
from sf_brax.physics.hulls import MAX_VERTICES, thinned
from sf_brax.robots.assembly import GROUND
from sf_brax.robots.outline import CORNERS
from sf_brax.robots.skeleton import BOX, CAPSULE, CYLINDER, MESH, SPHERE, Shape
from sf_brax.tasks.scene import SIMPLE_SHAPES
from sf_brax.tasks.terms import Event

if TYPE_CHECKING:
    from sf_brax.tasks.moment import Moment

_WITHIN = 0.001  # metres
_GROWTH = {SPHERE: [1, 0, 0], CAPSULE: [1, 0, 0], CYLINDER: [1, 1, 0]}  # the others' is all ones


def _solid(shape: Shape) -> solids.Solid:
    """A mesh counts by its hull's outermost vertices, which stretch with its size."""
    if shape.vertices is None:
        return SOLIDS[shape.kind]
    shares = thinned(shape.vertices, MAX_VERTICES, _WITHIN / 10)[0] / shape.size

    def support(size: Array, direction: Array) -> Array:
        vertices = size * shares
        return least(-dot(vertices, direction), vertices)[1]

    return solids.Solid(support, jnp.zeros_like)


def _geoms(m: Moment, name: str) -> list[tuple[Shape, Geom]]:
    """Return a link's or an object's shapes and their poses, each a little larger."""
    number = m.scene.locate(name)[0]
    link, simple = m.scene.links[number], m.scene.assets.get(SIMPLE_SHAPES, {})
    shapes = [simple[number]] if number in simple else [x for x in link.shapes if x.collides]
    if not shapes:
        raise UsageError(f"{name!r} has no collision shapes, so it touches nothing")
    events = [(x, m.info[k]) for k, x in m.terms.items() if isinstance(x, Event) and k in m.info]
    scales = {k: x for event, state in events for k, x in event.scales(m.scene, state).items()}
    scale, turn, geoms = scales.get(link.name, 1.0), m.data.xmat[number + 1], []
    for shape in shapes:
        centre = m.data.xpos[number + 1] + turn @ (scale * (shape.centre - link.origin))
        size = scale * shape.size + _WITHIN / 2 * np.array(_GROWTH.get(shape.kind, [1, 1, 1]))
        geoms.append((shape, Geom(centre, turn @ shape.axes, jnp.asarray(size))))
    return geoms


def _clearance(m: Moment, shape: Shape, geom: Geom) -> Array:
    """A box may be nearest to terrain at any corner. Other shapes count by their lowest point."""
    lowest = _solid(shape).support(geom.size, -geom.mat[2])[None]
    points = geom.world(CORNERS * geom.size if shape.kind == BOX else lowest)
    return (points[:, 2] - m.ground(points)).min() - _WITHIN / 2


def touches(m: Moment, first: str, second: str) -> Array:
    if GROUND in (first, second):
        geoms = _geoms(m, second if first == GROUND else first)
        return jnp.stack([_clearance(m, *each) for each in geoms]).min() < 0
    gaps = []
    for pair in itertools.product(_geoms(m, first), _geoms(m, second)):
        (one, a), (other, b) = sorted(pair, key=lambda each: each[0].kind)
        if other.kind == MESH:
            gaps.append(convex.collide(_solid(one), _solid(other), a, b).dist.min())
        else:
            gaps.append(COLLIDERS[one.kind, other.kind].collide(a, b).dist.min())
    return jnp.stack(gaps).min() < 0
