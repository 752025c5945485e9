"""This module finds a model's contacts, in sets that the solver can skip.

Pairs with the ground are always there. The others are tested only where a cheap bound says that
they may touch, and where they outnumber their budget, only the nearest are.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from mujoco.mjx._src.collision_driver import _COLLISION_FUNC, _contact_groups

from sf_brax.physics.colliders.heights import sphere_clearance
from sf_brax.physics.colliders.table import HFIELD, SPHERE, least_distance
from sf_brax.physics.geometry import APART, Geom, Points, joined, only_if
from sf_brax.physics.pairs import Indices, Pairs, moving_families
from sf_brax.physics.terrain import Terrain

_TIER = 2  # pairs of a budget that are skipped together


class Surfaces(NamedTuple):
    """The surface parameters of each pair of geoms or each contact, named as in MJX's `Contact`."""

    geom: Array  # [..., 2]
    includemargin: Array
    friction: Array
    solref: Array
    solreffriction: Array
    solimp: Array


@dataclass(frozen=True)
class Contacts:
    dim: int
    points: Points
    surfaces: Surfaces
    group: Indices  # contacts with one number are between the same bodies
    is_rare: bool  # so that it pays to ask whether any is in use
    geoms: Indices | None = None  # `surfaces.geom`, if that is known before the model moves
    is_ground: bool = False

    @property
    def depth(self) -> Array:
        """The depth is negative for a contact that is in use."""
        return self.points.dist - self.surfaces.includemargin


def rows_of(tree: Any, rows: Any) -> Any:
    return jax.tree.map(lambda x: jnp.asarray(x).at[rows].get(mode="promise_in_bounds"), tree)


def _surfaces(contact: Any) -> Surfaces:
    return Surfaces(*(getattr(contact, name) for name in Surfaces._fields))


def _flat(found: Points) -> Points:
    return Points(*(x.reshape(-1, *x.shape[2:]) for x in found))


def _apart(*shape: int) -> Points:
    frames = np.broadcast_to(np.eye(3, dtype=np.float32), (*shape, 3, 3))
    return Points(jnp.full(shape, APART), jnp.zeros((*shape, 3)), jnp.asarray(frames))


class _Finder:
    def __init__(self, m: Any, d: Any, sizes: Any) -> None:
        self._m, self._d, self._sizes = m, d, sizes
        self._geoms = Geom(d.geom_xpos, d.geom_xmat, m.geom_size)
        self._surfaces = {key: _surfaces(x) for key, x in _contact_groups(m, d).items()}

    def _both(self, geoms: Any) -> tuple[Geom, Geom]:
        return rows_of(self._geoms, geoms[..., 0]), rows_of(self._geoms, geoms[..., 1])

    def _each(self, work: Callable[..., Any], pairs: Pairs) -> Any:
        if pairs.kinds[0] == HFIELD:
            terrain, reach = Terrain.of(self._m, pairs.geoms[0, 0]), self._sizes[pairs.geoms[:, 1]]
            work = functools.partial(work, terrain, reach.max(0))
        return jax.vmap(work)(*self._both(pairs.geoms))

    def _collide(self, pairs: Pairs) -> Points:
        if pairs.collider:
            return _flat(self._each(pairs.collider.collide, pairs))
        theirs = _COLLISION_FUNC[pairs.key.types]
        return Points(*theirs(self._m, self._d, pairs.key, jnp.asarray(pairs.geoms)))

    def _collide_if_near(self, pairs: Pairs) -> Points:
        if pairs.kinds != (HFIELD, SPHERE):
            return self._collide(pairs)
        gaps = self._each(sphere_clearance, pairs) - self._surfaces[pairs.key].includemargin
        work = functools.partial(self._collide, pairs)
        return only_if((gaps < 0).any(), work, _apart(len(pairs.geoms) * pairs.points))

    def _clearance(self, pairs: Pairs) -> Array:
        bounds = jax.vmap(functools.partial(least_distance, pairs.kinds))(*self._both(pairs.geoms))
        return bounds - self._surfaces[pairs.key].includemargin

    def _fixed(self, family: list[Pairs], found: list[Points], is_rare: bool) -> Contacts:
        counts = np.concatenate([[pairs.points] * len(pairs.geoms) for pairs in family])
        pair = np.repeat(np.arange(len(counts)), counts)
        geoms = np.concatenate([pairs.geoms for pairs in family])[pair]
        bodies = self._m.body_weldid[self._m.geom_bodyid[geoms]]
        group = np.unique(bodies, axis=0, return_inverse=True)[1].ravel()
        surfaces = rows_of(joined([self._surfaces[pairs.key] for pairs in family]), pair)
        return Contacts(
            family[0].dim, joined(found), surfaces, group, is_rare, geoms, family[0].is_ground
        )

    def on_the_ground(self, family: list[Pairs], is_rare: bool) -> Contacts:
        collide = self._collide_if_near if is_rare else self._collide
        return self._fixed(family, [collide(pairs) for pairs in family], is_rare)

    def _collide_near(self, pairs: Pairs) -> Points:
        """A hull is costly, so each of its pairs is skipped on its own."""
        is_near = self._clearance(pairs) < 0
        if not (pairs.has_mesh and pairs.collider):
            work = functools.partial(self._collide, pairs)
            return only_if(is_near.any(), work, _apart(len(pairs.geoms) * pairs.points))
        collide, nothing = jax.jit(pairs.collider.collide), _apart(pairs.points)
        each = [functools.partial(collide, *self._both(geoms)) for geoms in pairs.geoms]
        found: Points = joined([only_if(*x, nothing) for x in zip(is_near, each, strict=True)])
        return found

    def among_few(self, family: list[Pairs]) -> Contacts:
        return self._fixed(family, [self._collide_near(pairs) for pairs in family], is_rare=True)

    def among_many(self, family: list[Pairs], budget: int) -> tuple[list[Contacts], Array]:
        """Return the contacts, and the number of pairs that may touch, and found no place.

        Each mesh has code of its own, which a kernel should hold once. So meshes collide first,
        and are chosen by their depth. Other pairs collide only in the place that they were given.
        """
        surfaces = joined([self._surfaces[pairs.key] for pairs in family])
        if family[0].has_mesh:
            found = joined([self._collide_near(pairs) for pairs in family])
            found = Points(*(x.reshape(-1, family[0].points, *x.shape[1:]) for x in found))
            overlap = surfaces.includemargin - found.dist.min(1)
            collide = functools.partial(_chosen, found)
        else:
            overlap = -jnp.concatenate([self._clearance(pairs) for pairs in family])
            collide = functools.partial(self._collide_chosen, family)
        # A positive float's bits are in its order, and the lowest can carry its index.
        low = (1 << len(overlap).bit_length()) - 1
        bits = jax.lax.bitcast_convert_type(overlap, jnp.int32) | low
        keys = jnp.where(overlap > 0, bits - np.arange(len(overlap), dtype=np.int32), 0)
        tiers, last = [], jnp.int32(2**31 - 1)
        for first in range(0, budget, _TIER):
            size = min(_TIER, budget - first)
            chosen = only_if(last > 0, functools.partial(_next_largest, keys, last, size))
            index, last = jnp.where(chosen > 0, low - (chosen & low), 0), chosen[-1]
            tiers.append(_tier(family[0], collide, surfaces, index, chosen > 0))
        return tiers, only_if(last > 0, lambda: ((keys > 0) & (keys < last)).sum())

    def _collide_chosen(self, family: list[Pairs], index: Array, used: Array) -> Points:
        every = np.concatenate([pairs.geoms for pairs in family])
        involved = np.unique(every)
        geoms, places = rows_of(self._geoms, involved), np.searchsorted(involved, every)
        a, b = (rows_of(geoms, rows_of(places[:, side], index)) for side in range(2))
        found, start = _apart(len(index), family[0].points), 0
        for pairs in family:
            assert pairs.collider
            mine = used & (index >= start) & (index < start + len(pairs.geoms))
            start += len(pairs.geoms)
            work = jax.vmap(pairs.collider.collide)
            found = only_if(mine.any(), functools.partial(_where, mine, work, a, b, found), found)
        return found


def _chosen(found: Points, index: Array, used: Array) -> Points:
    chosen: Points = rows_of(found, index)
    return chosen._replace(dist=jnp.where(used[:, None], chosen.dist, APART))


def _tier(like: Pairs, collide: Any, surfaces: Surfaces, index: Array, used: Array) -> Contacts:
    nothing = _apart(len(index), like.points)
    found = _flat(only_if(used[0], lambda: collide(index, used), nothing))
    pair = np.repeat(np.arange(len(index)), like.points)
    chosen = only_if(
        used[0], lambda: rows_of(surfaces, index), rows_of(surfaces, 0 * np.arange(len(index)))
    )
    return Contacts(like.dim, found, rows_of(chosen, pair), pair, is_rare=True)


def _next_largest(keys: Array, below: Array, count: int) -> Array:
    chosen = []
    for _ in range(count):
        chosen.append(below := jnp.where(keys < below, keys, 0).max())
    return jnp.stack(chosen)


def _where(flags: Array, work: Any, a: Geom, b: Geom, otherwise: Points) -> Points:
    pairs = zip(work(a, b), otherwise, strict=True)
    return Points(*(jnp.where(flags.reshape(-1, *[1] * (x.ndim - 1)), x, y) for x, y in pairs))


def find_contacts(
    m: Any, d: Any, pairs: list[Pairs], sizes: Any, budget: int
) -> tuple[list[Contacts], Array]:
    """Return the contacts, and how many pairs were dropped. `sizes` are the geoms' first sizes."""
    dropped = jnp.int32(0)
    if not pairs:
        return [], dropped
    finder, grounded = _Finder(m, d, sizes), [each for each in pairs if each.is_ground]
    dims = sorted({each.dim for each in grounded})
    # Beside contacts with friction, on which a robot stands, those without are its body's.
    sets = [
        finder.on_the_ground([x for x in grounded if x.dim == dim], dim == 1 < dims[-1])
        for dim in dims
    ]
    for family in moving_families(pairs):
        if sum(len(each.geoms) for each in family) <= budget:
            sets.append(finder.among_few(family))
        else:
            tiers, lost = finder.among_many(family, budget)
            sets, dropped = sets + tiers, dropped + lost
    return sets, dropped
