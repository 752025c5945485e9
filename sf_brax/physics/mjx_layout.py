"""This module puts our contacts and forces into an `mjx.Data`, for MJX's sensors and the env."""

import collections
import contextlib
import types
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from mujoco import mjtIntegrator, mjtSolver
from mujoco.mjx._src.collision_driver import _COLLISION_FUNC

from sf_brax.physics.collision import Contacts, Surfaces, rows_of
from sf_brax.physics.geometry import APART, Points, joined
from sf_brax.physics.pairs import Pairs, pairs_of


class _Solved(NamedTuple):
    points: Points
    surfaces: Surfaces
    forces: Array  # [contact, row]


@contextlib.contextmanager
def with_room_for_ours(model: Any) -> Iterator[None]:
    """Let MJX accept the pairs that only we collide, while it makes a model or data.

    It never calls their entries, since it collides only for other solvers, and in RK4.
    """
    is_ours = int(model.opt.solver) == mjtSolver.mjSOL_NEWTON.value
    is_ours &= int(model.opt.integrator) != mjtIntegrator.mjINT_RK4.value
    lacking = [x for x in pairs_of(model) if x.key.types not in _COLLISION_FUNC] if is_ours else []
    refused = {x.key.types for x in lacking if not x.collider}
    added = {x.key.types: x.places for x in lacking if x.key.types not in refused}
    _COLLISION_FUNC.update({k: types.SimpleNamespace(ncon=count) for k, count in added.items()})
    try:
        yield
    finally:
        for kinds in added:
            del _COLLISION_FUNC[kinds]


def _by_dim(sets: Sequence[Contacts], forces: Sequence[Array]) -> dict[int, _Solved]:
    parts = collections.defaultdict(list)
    for contacts, rows in zip(sets, forces, strict=True):
        parts[contacts.dim].append(_Solved(contacts.points, contacts.surfaces, rows))
    return {dim: joined(parts[dim]) for dim in sorted(parts)}


def _contact(template: Any, solved: Sequence[_Solved]) -> Any:
    found, surfaces = (joined([x[k] for x in solved]) for k in range(2))
    geoms = {"geom1": surfaces.geom[:, 0], "geom2": surfaces.geom[:, 1]}
    return template.replace(**found._asdict(), **surfaces._asdict(), **geoms)


def with_all(d: Any, others: Array, sets: Sequence[Contacts], forces: Sequence[Array]) -> Any:
    """Return data of another shape, with every contact. `others` are the other rows' forces."""
    solved = _by_dim(sets, forces)
    if not solved:
        return d.tree_replace({"_impl.efc_force": others})
    dims = np.concatenate([[dim] * len(x.forces) for dim, x in solved.items()])
    widths = np.concatenate([[x.forces.shape[1]] * len(x.forces) for x in solved.values()])
    addresses = len(others) + np.cumsum(widths) - widths
    contact = _contact(d._impl.contact, list(solved.values())).replace(
        dim=dims, efc_address=addresses
    )
    rows = jnp.concatenate([others, *(x.forces.ravel() for x in solved.values())])
    sizes = {"ncon": len(dims), "nefc": len(rows)}
    return d.replace(_impl=d._impl.replace(contact=contact, efc_force=rows, **sizes))


def _fixed_places(pairs: Sequence[Pairs], sets: Sequence[Contacts], dim: int) -> Any:
    """Match each of MJX's contacts with ours of that pair, and say whether ours was still free."""
    known: list[Any] = [x.geoms for x in sets if x.dim == dim]
    if any(geoms is None for geoms in known):
        return [], []
    ours, places, fresh = np.concatenate(known), [], []
    for each in (each for each in pairs if each.dim == dim):
        for geoms in each.geoms:
            (rows,) = np.nonzero((ours == geoms).all(1))
            wanted = np.arange(each.places)
            places += rows[np.minimum(wanted, len(rows) - 1)].tolist()
            fresh += (wanted < len(rows)).tolist()
    return np.array(places), np.array(fresh)


def _fitted(solved: _Solved, count: int, places: Any, fresh: Any) -> _Solved:
    """Put contacts in MJX's places if both sides have fixed ones, and else the deepest first."""
    if len(places) != count:
        ours = len(solved.forces)
        depth = solved.points.dist - solved.surfaces.includemargin
        places = jax.lax.top_k(-depth, count)[1] if ours > count else np.arange(count) % ours
        fresh = np.arange(count) < ours
    found, surfaces, forces = rows_of(solved, places)
    found = found._replace(dist=jnp.where(fresh, found.dist, APART))
    return _Solved(found, surfaces, jnp.where(fresh[:, None], forces, 0.0))


def stored(
    d: Any,
    made: Any,
    others: Array,
    pairs: Sequence[Pairs],
    sets: Sequence[Contacts],
    forces: Sequence[Array],
) -> Any:
    """Return `d` in its own shape. Of a contact's rows, only the forces are filled in.

    `made` has the other rows, and `others` their forces.
    """
    contact, rows = d._impl.contact, jnp.zeros_like(d._impl.efc_force).at[: len(others)].set(others)
    fitted = []
    for dim, solved in _by_dim(sets, forces).items():
        addresses = contact.efc_address[contact.dim == dim]
        fitted.append(_fitted(solved, len(addresses), *_fixed_places(pairs, sets, dim)))
        rows = rows.at[addresses[:, None] + np.arange(solved.forces.shape[1])].set(
            fitted[-1].forces
        )
    changes = {"efc_force": rows, "contact": _contact(contact, fitted) if fitted else contact}
    for name in ("efc_J", "efc_D", "efc_aref", "efc_pos", "efc_margin", "efc_frictionloss"):
        changes[name] = (
            jnp.zeros_like(getattr(d._impl, name)).at[: len(others)].set(getattr(made, name))
        )
    return d.replace(_impl=d._impl.replace(**changes))
