"""This module finds a model's contacts, in sets that the solver can skip.

Pairs with the ground are always there. The others are tested only where a cheap bound says that
they may touch, and where they outnumber their budget, only the nearest are.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from mujoco import mjx
from mujoco.mjx._src.collision_driver import _contact_groups

from sf_brax.physics.colliders.heights import sphere_clearance
from sf_brax.physics.colliders.table import COLLIDERS, HFIELD, SPHERE, least_distance
from sf_brax.physics.geometry import APART, Geom, Points, joined, only_if
from sf_brax.physics.pairs import Indices, Pairs, are_ours, moving_families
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
        self._m, self._sizes = m, sizes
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
        return _flat(self._each(COLLIDERS[pairs.kinds].collide, pairs))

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

    def among_few(self, family: list[Pairs]) -> Contacts:
        found = [
            only_if(
                (self._clearance(pairs) < 0).any(),
                functools.partial(self._collide, pairs),
                _apart(len(pairs.geoms) * pairs.points),
            )
            for pairs in family
        ]
        return self._fixed(family, found, is_rare=True)

    def among_many(self, family: list[Pairs], budget: int) -> tuple[list[Contacts], Array]:
        """Return the contacts, and the number of pairs that may touch, and found no place."""
        overlap = -jnp.concatenate([self._clearance(pairs) for pairs in family])
        # A positive float's bits are in its order, and the lowest can carry its index.
        low = (1 << len(overlap).bit_length()) - 1
        bits = jax.lax.bitcast_convert_type(overlap, jnp.int32) | low
        keys = jnp.where(overlap > 0, bits - np.arange(len(overlap), dtype=np.int32), 0)
        surfaces = joined([self._surfaces[pairs.key] for pairs in family])
        tiers, last = [], jnp.int32(2**31 - 1)
        for first in range(0, budget, _TIER):
            size = min(_TIER, budget - first)
            chosen = only_if(last > 0, functools.partial(_next_largest, keys, last, size))
            index, last = jnp.where(chosen > 0, low - (chosen & low), 0), chosen[-1]
            tiers.append(self._tier(family, surfaces, index, chosen > 0))
        return tiers, only_if(last > 0, lambda: ((keys > 0) & (keys < last)).sum())

    def _tier(self, family: list[Pairs], surfaces: Surfaces, index: Array, used: Array) -> Contacts:
        count, nothing = family[0].points, _apart(len(index), family[0].points)
        involved = np.unique(np.concatenate([pairs.geoms for pairs in family]))
        geoms = rows_of(self._geoms, involved)

        def collide() -> Points:
            places = np.searchsorted(involved, np.concatenate([pairs.geoms for pairs in family]))
            a, b = (rows_of(geoms, rows_of(places[:, side], index)) for side in range(2))
            found, start = nothing, 0
            for pairs in family:
                mine = used & (index >= start) & (index < start + len(pairs.geoms))
                start += len(pairs.geoms)
                work = jax.vmap(COLLIDERS[pairs.kinds].collide)
                found = only_if(
                    mine.any(), functools.partial(_where, mine, work, a, b, found), found
                )
            return found

        found = _flat(only_if(used[0], collide, nothing))
        pair = np.repeat(np.arange(len(index)), count)
        chosen = only_if(
            used[0], lambda: rows_of(surfaces, index), rows_of(surfaces, 0 * np.arange(len(index)))
        )
        return Contacts(family[0].dim, found, rows_of(chosen, pair), pair, is_rare=True)


def _next_largest(keys: Array, below: Array, count: int) -> Array:
    chosen = []
    for _ in range(count):
        chosen.append(below := jnp.where(keys < below, keys, 0).max())
    return jnp.stack(chosen)


def _where(flags: Array, work: Any, a: Geom, b: Geom, otherwise: Points) -> Points:
    pairs = zip(work(a, b), otherwise, strict=True)
    return Points(*(jnp.where(flags.reshape(-1, *[1] * (x.ndim - 1)), x, y) for x, y in pairs))


def _by_mjx(m: Any, d: Any) -> Iterator[Contacts]:
    contact = mjx.collision(m, d)._impl.contact
    for dim in np.unique(contact.dim):
        (rows,) = np.nonzero(contact.dim == dim)
        found, surfaces = Points(contact.dist, contact.pos, contact.frame), _surfaces(contact)
        found, surfaces = rows_of((found, surfaces), rows)
        yield Contacts(int(dim), found, surfaces, np.arange(len(rows)), is_rare=False)


def find_contacts(
    m: Any, d: Any, pairs: list[Pairs], sizes: Any, budget: int
) -> tuple[list[Contacts], Array]:
    """Return the contacts, and how many pairs were dropped. `sizes` are the geoms' first sizes.

    A model with a pair that we have no collider for gets MJX's for all.
    """
    dropped = jnp.int32(0)
    if not pairs or not are_ours(pairs):
        return list(_by_mjx(m, d)) if pairs else [], dropped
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
