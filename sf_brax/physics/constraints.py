"""This module turns contacts, and MJX's other constraints, into the terms of the solver's cost."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
from jax import Array
from mujoco import mjx

from sf_brax.physics import jacobians
from sf_brax.physics.collision import Contacts, Surfaces, rows_of
from sf_brax.physics.geometry import greater, lesser, only_if
from sf_brax.physics.jacobians import Explicit, Jacobian
from sf_brax.physics.penalties import Cones, Penalty, Pyramids, Rows


class Term(NamedTuple):
    """Constraints of one kind."""

    penalty: Penalty
    jacobian: Jacobian
    reference: Array  # [constraint, dim]: the acceleration that each asks for
    in_use: Array | None = None  # if false, it costs nothing


def other_term(m: Any, d: Any) -> tuple[Term, Any]:
    """Return MJX's term for equalities, dry friction and limits, and its data of those rows."""
    contact = jax.tree.map(lambda x: x[:0], d._impl.contact)
    contact = contact.replace(dim=contact.dim[:0], efc_address=contact.efc_address[:0])
    made = mjx.make_constraint(m, d.tree_replace({"_impl.contact": contact}))._impl
    exact, dry = int(made.ne), int(made.nf)
    penalty = Rows(made.efc_D, exact, made.efc_frictionloss[exact : exact + dry])
    return Term(penalty, Explicit(made.efc_J[:, None]), made.efc_aref[:, None]), made


def _spring(m: Any, solref: Array, widest: Array) -> tuple[Array, Array]:
    """Return the stiffness and the damping of the reference acceleration."""
    period, ratio = solref.T
    if not m.opt.disableflags & mjx.DisableBit.REFSAFE:
        period = greater(period, 2 * m.opt.timestep)
    stiffness = jnp.where(solref[:, 0] > 0, 1 / (period * ratio) ** 2, -solref[:, 0])
    return stiffness / widest**2, jnp.where(solref[:, 1] > 0, 2 / period, -solref[:, 1]) / widest


def _impedance(solimp: Array, depth: Array) -> tuple[Array, Array]:
    """Return the impedance at this depth, and at its widest."""
    low, high, middle = jnp.clip(solimp[:, [0, 1, 3]], mujoco.mjMINIMP, mujoco.mjMAXIMP).T
    x = lesser(abs(depth) * (1 / greater(solimp[:, 2], mujoco.mjMINVAL)), 1.0)
    power, early = greater(solimp[:, 4], 1.0), x < middle
    scale = jnp.where(early, middle ** (1 - power), (1 - middle) ** (1 - power))
    rise = scale * jnp.where(early, x, 1 - x) ** power
    return low + jnp.where(early, rise, 1 - rise) * (high - low), high


def _penalty(m: Any, surfaces: Surfaces, dim: int, weight: Array) -> Penalty:
    """`weight` is that of a frictionless contact."""
    friction, ratio = surfaces.friction[:, : dim - 1], m.opt.impratio
    if dim == 1:
        return Rows(weight)
    sliding = friction[:, 0]
    if m.opt.cone == mjx.ConeType.PYRAMIDAL:
        return Pyramids(weight * (ratio / (2 * sliding**2 * (1 + sliding**2))), friction)
    shares = jnp.column_stack([jnp.ones_like(sliding), ratio * (friction / sliding[:, None]) ** 2])
    return Cones(weight[:, None] * shares.at[:, 1].set(ratio), friction, sliding / jnp.sqrt(ratio))


def contact_term(m: Any, d: Any, contacts: Contacts) -> Term:
    surfaces, dim, depth = contacts.surfaces, contacts.dim, contacts.depth
    in_use = (depth < 0).any() if contacts.is_rare else None
    tree = jacobians.along_the_tree(m, d, contacts)  # it costs little until it is applied

    def jacobian_of(parts: Any) -> Jacobian:
        return tree or jacobians.assembled(parts[0], parts[1], contacts.group)

    def numbers() -> tuple[Array, Array, Any]:
        parts = None if tree else jacobians.parts_of(m, d, contacts)
        jacobian = jacobian_of(parts)
        impedance, widest = _impedance(surfaces.solimp, depth)
        stiffness, damping = _spring(m, surfaces.solref, widest)
        dampings = jnp.tile(damping[:, None], dim)
        if m.opt.cone == mjx.ConeType.ELLIPTIC:
            own = _spring(m, surfaces.solreffriction, widest)[1]
            rubbing = jnp.where(surfaces.solreffriction.any(1), own, damping)
            dampings = dampings.at[:, 1:].set(rubbing[:, None])
        reference = (
            (-dampings * jacobian.apply(d.qvel)).at[:, 0].add(-stiffness * impedance * depth)
        )
        yielding = rows_of(m.body_invweight0[m.geom_bodyid, 0], surfaces.geom).sum(1)
        weight = impedance / greater(yielding * (1 - impedance), mujoco.mjMINVAL)
        return jnp.where(depth < 0, weight, 0.0), reference, parts

    weight, reference, parts = only_if(in_use, numbers)
    return Term(_penalty(m, surfaces, dim, weight), jacobian_of(parts), reference, in_use)
