"""What is known of a model's contacts before it moves: its pairs of geoms, and their budgets."""

import collections
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
from mujoco import mjtDisableBit, mjtObj, mjx
from mujoco.mjx._src.collision_driver import _COLLISION_FUNC, _geom_groups

from sf_brax.physics.colliders.table import GROUNDS, MESH, Collider, Kinds, collider_of
from sf_brax.physics.hulls import hull_of

Indices = npt.NDArray[np.int64]
_USUAL_BUDGET = 8
_NO_CONTACTS = int(mjtDisableBit.mjDSBL_CONTACT) | int(mjtDisableBit.mjDSBL_CONSTRAINT)


@dataclass(frozen=True)
class Pairs:
    """A model's pairs of geoms of one kind."""

    key: Any  # MJX's
    kinds: Kinds
    dim: int
    geoms: Indices  # [pair, 2]
    collider: Collider | None  # without one of ours, MJX's takes them

    @property
    def is_ground(self) -> bool:
        return self.kinds[0] in GROUNDS

    @property
    def points(self) -> int:
        return self.collider.points if self.collider else self.places

    @property
    def places(self) -> int:
        """MJX's data has room for so many contacts of each pair."""
        theirs = _COLLISION_FUNC.get(self.key.types)
        return int(theirs.ncon) if theirs else self.collider.points if self.collider else 0

    @property
    def has_mesh(self) -> bool:
        return MESH in self.kinds


def _pairs(model: Any, key: Any, rows: Any) -> Pairs:
    kinds = int(key.types[0]), int(key.types[1])
    both = zip(kinds, key.data_ids, strict=True)
    hulls = [hull_of(model, mesh) if kind == MESH else None for kind, mesh in both]
    return Pairs(key, kinds, int(key.condim), np.array(rows)[:, :2], collider_of(kinds, hulls))


def pairs_of(model: Any) -> list[Pairs]:
    """Return the pairs of geoms in MJX's order. `model` is MJX's or MuJoCo's."""
    if int(model.opt.disableflags) & _NO_CONTACTS:
        return []
    return [_pairs(model, key, rows) for key, rows in _geom_groups(model).items()]


def moving_families(pairs: list[Pairs]) -> list[list[Pairs]]:
    """Group the pairs without the ground by their contacts' shape. Each family has one budget."""
    families = collections.defaultdict(list)
    for each in pairs:
        if not each.is_ground:
            families[each.dim, each.points, each.has_mesh].append(each)
    return list(families.values())


def numeric(model: Any, name: str) -> int | None:
    """Return one of the limits that a model may give MJX."""
    number = mjx.name2id(model, mjtObj.mjOBJ_NUMERIC, name)
    return None if number < 0 else int(model.numeric_data[model.numeric_adr[number]])


def budget_of(model: Any, asked: int) -> int:
    """Return how many pairs of one family may touch at once."""
    return asked or numeric(model, "max_geom_pairs") or _USUAL_BUDGET


def has_budget(model: Any, asked: int) -> bool:
    """Return whether contacts can be dropped."""
    sizes = [sum(len(x.geoms) for x in family) for family in moving_families(pairs_of(model))]
    return max(sizes, default=0) > budget_of(model, asked)


def movers(model: Any) -> npt.NDArray[np.float32]:
    """Return `[body, dof]`, which is 1 where the dof moves the body."""
    table = np.zeros((model.nbody, model.nv), np.float32)
    for body in range(1, model.nbody):
        table[body] = table[model.body_parentid[body]] + (model.dof_bodyid == body)
    return table


def elimination_order(model: Any, pairs: list[Pairs]) -> Indices:
    """Order the dofs for a Cholesky factor that keeps the zeros of the inertia and the contacts.

    Each has the fewest neighbours of those that are left. In a plain tree, that is leaves first.
    """
    moved = movers(model)
    bodies = {tuple(model.geom_bodyid[geoms]) for each in pairs for geoms in each.geoms}
    cliques = np.array([*moved, *(abs(moved[a] - moved[b]) for a, b in bodies)])
    linked, left, order = cliques.T @ cliques > 0, list(range(model.nv)), []
    while left:
        dof = min(reversed(left), key=lambda k: linked[k, left].sum())
        left.remove(dof)
        order.append(dof)
        for a, b in itertools.product([k for k in left if linked[dof, k]], repeat=2):
            linked[a, b] = True
    return np.array(order, int)
