"""A Jacobian takes the dofs' motion to the constraints'. Each form is cheapest for some sets."""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.physics.collision import Contacts, rows_of
from sf_brax.physics.pairs import Indices, movers


class Jacobian(Protocol):
    def apply(self, velocity: Array) -> Array:
        """Return `[constraint, dim]`."""

    def transposed(self, force: Array) -> Array: ...

    def hessian(self, stiffness: Array) -> Array:
        """Return `[dof, dof]`, given `[constraint, dim, dim]`."""


class Explicit(NamedTuple):
    rows: Array  # [constraint, dim, dof]

    def apply(self, velocity: Array) -> Array:
        return self.rows @ velocity

    def transposed(self, force: Array) -> Array:
        return jnp.einsum("grv,gr->v", self.rows, force)

    def hessian(self, stiffness: Array) -> Array:
        return jnp.einsum("grv,grw->vw", self.rows, stiffness @ self.rows)


class Shared(NamedTuple):
    """Contacts between the same two bodies share the Jacobian of their relative motion."""

    bodies: Jacobian  # with six rows for each group
    mixing: Array  # [constraint, dim, 6]
    group: Indices

    def apply(self, velocity: Array) -> Array:
        return jnp.einsum("cdr,cr->cd", self.mixing, self.bodies.apply(velocity)[self.group])

    def _by_group(self, x: Array) -> Array:
        members = np.float32(np.arange(self.group.max() + 1)[:, None] == self.group)
        return jnp.tensordot(members, x, 1)

    def transposed(self, force: Array) -> Array:
        return self.bodies.transposed(self._by_group(jnp.einsum("cdr,cd->cr", self.mixing, force)))

    def hessian(self, stiffness: Array) -> Array:
        stiffness = self._by_group(self.mixing.mT @ (stiffness @ self.mixing))
        return self.bodies.hessian(_mirrored(stiffness))


class Tree(NamedTuple):
    """This gives bodies' own motions. As in the composite rigid body method, a dof takes the sum of
    all that it carries, so the work hardly grows with the number of bodies.
    """

    motions: Array  # [dof, 6]
    moved: Any  # [body, dof], known before the model moves
    carries: Any  # [dof, dof]: whether the second dof is the first, or moves it

    def apply(self, velocity: Array) -> Array:
        return jnp.tensordot(self.moved, self.motions * velocity[:, None], 1)

    def _carried(self, x: Array) -> Array:
        """Sums start at the leaves, so that a kernel shares a chain's partial sums."""
        return jnp.tensordot(self.moved[::-1].T, x[::-1], 1)

    def transposed(self, force: Array) -> Array:
        return jnp.einsum("vr,vr->v", self.motions, self._carried(force))

    def hessian(self, stiffness: Array) -> Array:
        forces = jnp.einsum("vrs,vs->vr", self._carried(stiffness), self.motions)
        return _mirrored(jnp.where(self.carries, forces @ self.motions.T, 0.0))


def _mirrored(lower: Array) -> Array:
    return jnp.tril(lower) + jnp.tril(lower, -1).mT


def _mixing(contacts: Contacts, origins: Array) -> Array:
    """Return `[contact, ..., dim, 6]`, for motions about the origins, `[contact, ..., 3]`."""
    more = tuple(range(1, origins.ndim - 1))
    frame, pos = (jnp.expand_dims(x, more) for x in (contacts.points.frame, contacts.points.pos))
    turns = jnp.cross((pos - origins)[..., None, :], frame)
    frame = jnp.broadcast_to(frame, turns.shape)
    pushes = jnp.concatenate([turns, frame], -1)
    if contacts.dim > 3:
        pushes = jnp.concatenate([pushes, jnp.concatenate([frame, jnp.zeros_like(frame)], -1)], -2)
    return pushes[..., : contacts.dim, :]


def _firsts(contacts: Contacts) -> Any:
    return np.unique(contacts.group, return_index=True)[1]


def _is_crowded(contacts: Contacts) -> bool:
    """Return whether the contacts have more rows than their bodies' relative motions."""
    return len(contacts.group) * contacts.dim > 6 * len(_firsts(contacts))


def along_the_tree(m: Any, d: Any, contacts: Contacts) -> Shared | None:
    """Return the Jacobian of many contacts with a ground that cannot move, if these are such."""
    if contacts.geoms is None or not contacts.is_ground:
        return None
    moved, bodies = movers(m), m.geom_bodyid[contacts.geoms]
    is_many = _is_crowded(contacts) or len(bodies) * contacts.dim > m.nv
    if moved[bodies[:, 0]].any() or not is_many:
        return None
    carries = np.tril(moved[m.dof_bodyid]) > 0
    tree = Tree(d.cdof, moved[bodies[_firsts(contacts), 1]], carries)
    origins = d.subtree_com[m.body_rootid[bodies[:, 1]]]
    return Shared(tree, _mixing(contacts, origins), contacts.group)


def _signs(m: Any, bodies: Array) -> Array:
    """Return `[pair, dof]`: 1 where a dof moves only the second body, and -1 for the first.

    The bodies that a dof moves are numbered in a row.
    """
    first = np.array(m.dof_bodyid)
    beyond = first + movers(m).sum(0).astype(int)
    moves = jnp.where((bodies[..., None] >= first) & (bodies[..., None] < beyond), 1.0, 0.0)
    return moves[:, 1] - moves[:, 0]


def parts_of(m: Any, d: Any, contacts: Contacts) -> tuple[Array, Array | None]:
    """Return the arrays of any contacts' Jacobian, which `assembled` takes."""
    bodies = rows_of(m.geom_bodyid, contacts.surfaces.geom[_firsts(contacts)])
    # Each tree's motions are about its own centre of mass.
    signs, centres = _signs(m, bodies), d.subtree_com[m.body_rootid]
    if not _is_crowded(contacts):
        rows = jnp.einsum("cvdr,vr->cdv", _mixing(contacts, centres[None, m.dof_bodyid]), d.cdof)
        return rows * signs[contacts.group, None], None
    origins, turn = rows_of(centres, bodies[:, 1]), d.cdof[:, :3]
    slide = d.cdof[:, 3:] + jnp.cross(turn, origins[:, None] - centres[m.dof_bodyid])
    motions = jnp.concatenate([jnp.broadcast_to(turn, slide.shape), slide], 2)
    return motions.mT * signs[:, None], _mixing(contacts, origins[contacts.group])


def assembled(rows: Array, mixing: Array | None, group: Indices) -> Jacobian:
    return Explicit(rows) if mixing is None else Shared(Explicit(rows), mixing, group)
