"""MuJoCo's Newton solver: the acceleration that minimises Gauss's cost plus the constraints'."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sf_brax.physics import linear
from sf_brax.physics.constraints import Term
from sf_brax.physics.geometry import TINY, dot, greater, only_if
from sf_brax.physics.jacobians import Explicit
from sf_brax.physics.pairs import Indices

_SEARCH_TOLERANCE = 1e-3  # of the first slope. One more Newton step follows, and is mostly exact
_ROUNDING = 1e-11  # a squared gradient below this share of the squared forces is noise


class Problem(NamedTuple):
    inertia: Array
    force: Array  # without the constraints
    terms: Sequence[Term]
    order: Indices  # of elimination
    updates: int = 0  # so many last terms are a few single rows, which the order ignores


class Limits(NamedTuple):
    iterations: Any
    evaluations: Any  # in a line search
    tolerance: Array


class _Guess(NamedTuple):
    qacc: Array
    excess: Array  # `inertia @ qacc - force`
    misses: list[Array]  # of each term, its acceleration less its reference


def _added(
    problem: Problem, total: Any, part: Callable[..., Any], *columns: Sequence[Array]
) -> Any:
    """Add to `total` the `part` of each term in use, given that term's entry in each column."""

    def plus(total: Any, *arguments: Any) -> Any:
        return jax.tree.map(jnp.add, total, part(*arguments))

    for term, *entries in zip(problem.terms, *columns, strict=True):
        total = only_if(term.in_use, functools.partial(plus, total, term, *entries), total)
    return total


def _guess(problem: Problem, qacc: Array, excess: Array) -> _Guess:
    def miss(term: Term) -> Array:
        return term.jacobian.apply(qacc) - term.reference

    misses = [only_if(term.in_use, functools.partial(miss, term)) for term in problem.terms]
    return _Guess(qacc, excess, misses)


def _first_guess(problem: Problem, free: Array, warm: Array | None) -> _Guess:
    """Return the cheaper of the acceleration without constraints, and the last step's."""
    cold = _guess(problem, free, jnp.zeros_like(free))
    if warm is None:
        return cold
    last = _guess(problem, warm, problem.inertia @ warm - problem.force)
    costs = [
        _added(problem, dot(x.excess, x.qacc - free) / 2, lambda t, y: t.penalty.cost(y), x.misses)
        for x in (last, cold)
    ]
    chosen: _Guess = jax.tree.map(lambda a, b: jnp.where(costs[0] < costs[1], a, b), last, cold)
    return chosen


def _constraint_force(problem: Problem, guess: _Guess) -> Array:
    def force(term: Term, miss: Array) -> Array:
        return term.jacobian.transposed(term.penalty.force(miss))

    total: Array = _added(problem, jnp.zeros_like(guess.qacc), force, guess.misses)
    return total


def _line_search(derivatives: Callable[[Array], Any], first_slope: Array, most: Any) -> Array:
    """Apply Newton's method to the slope, which only rises. It stays between what it has seen."""

    def goes_on(state: tuple[Array, ...]) -> Array:
        return jnp.logical_and(abs(state[1]) > -_SEARCH_TOLERANCE * first_slope, state[2] < most)

    def refine(state: tuple[Array, ...]) -> tuple[Array, ...]:
        alpha, _, count, low, high = state
        slope, curvature = derivatives(alpha)
        low, high = jnp.where(slope < 0, alpha, low), jnp.where(slope < 0, high, alpha)
        newton = alpha - slope / greater(curvature, TINY)
        is_inside = (newton >= low) & (newton <= high) & ((newton > low) | (slope < 0))
        return jnp.where(is_inside, newton, (low + high) / 2), slope, count + 1, low, high

    one = jnp.ones_like(first_slope)
    start: tuple[Array, ...] = one, first_slope, jnp.int32(0), 0 * one, jnp.inf * one
    alpha: Array = jax.lax.while_loop(goes_on, refine, start)[0]
    return alpha


def _newton_step(
    problem: Problem, guess: _Guess, gradient: Array, evaluations: Any
) -> tuple[_Guess, Array]:
    """Return the next guess, and about how much cheaper it is."""

    def stiffness(term: Term, miss: Array) -> Array:
        return term.jacobian.hessian(term.penalty.stiffness(miss))

    def update(term: Term, miss: Array) -> linear.Update:
        assert isinstance(term.jacobian, Explicit)
        rows = term.jacobian.rows[:, 0]
        return linear.Update(rows, lambda: term.penalty.stiffness(miss)[:, 0, 0], term.in_use)

    terms, count = problem.terms, len(problem.terms) - problem.updates
    factored = problem._replace(terms=terms[:count])
    hessian = _added(factored, problem.inertia, stiffness, guess.misses[:count])
    updates = list(map(update, terms[count:], guess.misses[count:]))
    step = -linear.solve(hessian, problem.order, gradient, updates)
    push = problem.inertia @ step

    def searched(term: Term, miss: Array) -> tuple[Array, Any]:
        move = term.jacobian.apply(step)
        return move, term.penalty.line(miss, move)

    pairs = zip(terms, guess.misses, strict=True)
    found = [only_if(x.in_use, functools.partial(searched, x, miss)) for x, miss in pairs]
    moves, lines = [move for move, _ in found], [line for _, line in found]

    def derivatives(alpha: Array) -> Any:
        smooth = dot(step, guess.excess) + alpha * dot(step, push), dot(step, push)
        return _added(problem, smooth, lambda term, line: term.penalty.along(line, alpha), lines)

    slope = dot(gradient, step)
    alpha = _line_search(derivatives, slope, evaluations)
    moved: _Guess = jax.tree.map(lambda x, dx: x + alpha * dx, guess, _Guess(step, push, moves))
    return moved, -alpha * slope / 2


def solve(
    problem: Problem, free: Array, warm: Array | None, limits: Limits
) -> tuple[Array, Array, list[Array]]:
    """Return the acceleration, the constraints' force on the dofs, and each term's row forces."""
    threshold = limits.tolerance * jnp.trace(problem.inertia)

    def goes_on(state: tuple[Any, ...]) -> Array:
        guess, force, gain, count = state
        gradient = guess.excess - force
        floor = threshold**2 + _ROUNDING * (dot(force, force) + dot(problem.force, problem.force))
        unfinished: Array = (count < limits.iterations) & (gain > threshold)
        return unfinished & (dot(gradient, gradient) > floor)

    def improve(state: tuple[Any, ...]) -> tuple[Any, ...]:
        guess, force, _, count = state
        guess, gain = _newton_step(problem, guess, guess.excess - force, limits.evaluations)
        return guess, _constraint_force(problem, guess), gain, count + 1

    guess = _first_guess(problem, free, warm)
    state = guess, _constraint_force(problem, guess), jnp.float32(jnp.inf), jnp.int32(0)
    if isinstance(limits.iterations, int) and limits.iterations == 1:
        guess, force, _, _ = improve(state)
    else:
        guess, force, _, _ = jax.lax.while_loop(goes_on, improve, state)
    pairs = zip(problem.terms, guess.misses, strict=True)
    return guess.qacc, force, [term.penalty.rows(miss) for term, miss in pairs]
