"""One step of MuJoCo's physics, stage by stage. `m` and `d` are MJX's model and data."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array
from mujoco import mjx
from mujoco.mjx import DisableBit, IntegratorType

from sf_brax.physics import constants, linear, mjx_layout, rays, solver
from sf_brax.physics.collision import Contacts, find_contacts
from sf_brax.physics.constraints import contact_term, other_term
from sf_brax.physics.kinematics import kinematics
from sf_brax.physics.pairs import budget_of, elimination_order, pairs_of

COUNTER = "._impl.solver_niter"  # of the pairs that a budget drops. MJX leaves it unused
_MOST_UPDATES = 6
_SLIDES_ONLY = 2  # MuJoCo's `body_simple`
# As in MJX's line search. With three in all, a step is 6% cheaper, but a search that is cut short
# turns rounding into errors of 0.3, and some bipeds' kernels then fail their check at the start.
_EVALUATIONS_PER_ITERATION = 3


def _without(m: Any, flag: Any) -> Any:
    return m.tree_replace({"opt.disableflags": m.opt.disableflags | flag})


def _advanced(m: Any, d: Any, qacc: Array) -> Any:
    """Advance the state by this acceleration, while `d.qacc` stays the solver's."""
    moved = mjx.euler(_without(m, DisableBit.EULERDAMP), d.replace(qacc=qacc))
    return moved.replace(qacc=d.qacc, qacc_warmstart=d.qacc)


def _positions(m: Any, d: Any) -> Any:
    for stage in (kinematics, mjx.com_pos, mjx.camlight, mjx.tendon, mjx.crb):
        d = stage(m, d)
    return mjx.transmission(m, mjx.factor_m(m, mjx.tendon_armature(m, d)))


def _actuation(m: Any, d: Any) -> Any:
    """With `actearly`, a force follows the activation at the end of the step."""
    d = mjx.fwd_actuation(m, d)
    if not (m.na and np.any(m.actuator_actearly)):
        return d
    is_early = np.repeat(np.array(m.actuator_actearly, bool), m.actuator_actnum)
    act = jnp.where(is_early, _advanced(m, d, d.qacc).act, d.act)
    return mjx.fwd_actuation(m, d.replace(act=act)).replace(act=d.act, act_dot=d.act_dot)


def _sensors(m: Any, d: Any) -> Any:
    if m.opt.disableflags & DisableBit.SENSOR:
        return d
    d = rays.with_rangefinders(m, mjx.sensor_pos(rays.with_a_material(m), d))
    return mjx.sensor_acc(m, mjx.sensor_vel(m, d))


def _damping(m: Any, d: Any) -> Array | None:
    """Return how the forces that the integrator takes implicitly fall with the velocity."""
    if m.opt.integrator == IntegratorType.EULER:
        is_off = m.opt.disableflags & (DisableBit.EULERDAMP | DisableBit.DAMPER)
        return None if is_off else jnp.diag(m.dof_damping)
    # An actuator at the end of its range no longer follows the velocity.
    low, high = m.actuator_forcerange.T
    is_free = ~np.array(m.actuator_forcelimited, bool) | (
        (d.actuator_force > low) & (d.actuator_force < high)
    )
    gains = {k: getattr(m, k) * is_free[:, None] for k in ("actuator_gainprm", "actuator_biasprm")}
    slopes = mjx.deriv_smooth_vel(m.replace(**gains), d)
    return None if slopes is None else -slopes


def _few_rows(sets: list[Contacts]) -> int:
    """Count the sets after the ground's, if they are only a few frictionless points."""
    others = [each for each in sets if not each.is_ground]
    is_few = sum(len(each.group) for each in others) <= _MOST_UPDATES
    return len(others) if is_few and all(each.dim == 1 for each in others) else 0


class Stepper:
    """A stepper serves MJX's `model` of `source`, and changed copies. It traces each stage once."""

    def __init__(self, source: mujoco.MjModel, model: Any, budget: int) -> None:
        self.source, self.model, self._budget = source, model, budget
        slides_only = np.array(source.body_simple) == _SLIDES_ONLY
        self._constants = jax.jit(functools.partial(constants.renewed, slides_only=slides_only))
        self._smooth, self._integrated = jax.jit(self._smooth_stages), jax.jit(self._integration)
        self._constrained = jax.jit(self._constraint_stages)

    def _smooth_stages(self, m: Any, d: Any) -> Any:
        d = mjx.fwd_acceleration(m, _actuation(m, mjx.fwd_velocity(m, _positions(m, d))))
        free = linear.solve(mjx.full_m(m, d), elimination_order(m, []), d.qfrc_smooth)
        return d.replace(qacc_smooth=free)

    def _constraint_stages(self, m: Any, d: Any) -> Any:
        iterations = int(m.opt.iterations)
        pairs, budget = pairs_of(m), budget_of(m, self._budget)
        sets, dropped = find_contacts(m, d, pairs, self.source.geom_size, budget)
        others, made = other_term(m, d)
        terms = [others, *(contact_term(m, d, contacts) for contacts in sets)]
        updates = _few_rows(sets)
        order = elimination_order(m, [x for x in pairs if x.is_ground or not updates])
        problem = solver.Problem(mjx.full_m(m, d), d.qfrc_smooth, terms, order, updates)
        evaluations = _EVALUATIONS_PER_ITERATION * max(m.opt.ls_iterations, iterations)
        warm = None if m.opt.disableflags & DisableBit.WARMSTART else d.qacc_warmstart
        qacc, force, rows = d.qacc_smooth, jnp.zeros_like(d.qvel), [jnp.zeros((0, 1))]
        if sets or len(others.reference):
            limits = solver.Limits(iterations, evaluations, m.opt.tolerance)
            qacc, force, rows = solver.solve(problem, d.qacc_smooth, warm, limits)
        d = d.replace(qacc=qacc, qfrc_constraint=force)
        sensed = _sensors(m, mjx_layout.with_all(d, rows[0][:, 0], sets, rows[1:]))
        derived = ("subtree_linvel", "subtree_angmom", "cacc", "cfrc_int", "cfrc_ext")
        changes = {f"_impl.{name}": getattr(sensed._impl, name) for name in derived}
        changes |= {
            "sensordata": sensed.sensordata,
            "_impl.solver_niter": d._impl.solver_niter + dropped,
        }
        return mjx_layout.stored(
            d.tree_replace(changes), made, rows[0][:, 0], pairs, sets, rows[1:]
        )

    def _integration(self, m: Any, d: Any) -> Any:
        if m.opt.integrator == IntegratorType.RK4:
            return mjx.rungekutta4(m, d)
        if (damping := _damping(m, d)) is None:
            return _advanced(m, d, d.qacc)
        inertia, force = (
            mjx.full_m(m, d) + m.opt.timestep * damping,
            d.qfrc_smooth + d.qfrc_constraint,
        )
        qacc = linear.solve(inertia, elimination_order(m, []), force)
        if m.opt.integrator == IntegratorType.EULER:
            # As MuJoCo does. A solver that was cut short gives forces far worse than its result.
            qacc = jnp.where(jnp.any(m.dof_damping > 0), qacc, d.qacc)
        return _advanced(m, d, qacc)

    def _current(self, m: Any, d: Any) -> Any:
        return m.replace(**self._constants(m, d)) if constants.are_stale(m, self.source) else m

    def forward(self, m: Any, d: Any) -> Any:
        m = self._current(m, d)
        return self._constrained(m, self._smooth(m, d))

    def step(self, m: Any, d: Any) -> Any:
        m = self._current(m, d)
        return self._integrated(m, self._constrained(m, self._smooth(m, d)))


def takes(m: Any) -> bool:
    """Return whether our step is the model's. Otherwise all of it is MJX's."""
    has_capstans = bool(getattr(m._impl, "ncap", 0))
    is_ours = m.impl == mjx.Impl.JAX and m.opt.solver == mjx.SolverType.NEWTON
    return bool(is_ours and m.nv and not has_capstans)
