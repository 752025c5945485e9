"""This module interprets a jaxpr on arrays of scalar nodes, which turns it into a graph."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal
from jax.interpreters.partial_eval import dce_jaxpr

from sf_brax.kernel import (
    array_rules,
    index_rules,
    matrix_rules,
    random_rules,
    scalar_rules,
    sort_rules,
)
from sf_brax.kernel.arrays import Array, each, flat, lift, shaped_like, stack
from sf_brax.kernel.callees import callee_of
from sf_brax.kernel.graph import Graph, Node, Unsupported
from sf_brax.kernel.tables import SharedArray, is_view

_RULES = scalar_rules.RULES | array_rules.RULES | index_rules.RULES | random_rules.RULES
_RULES |= matrix_rules.RULES | sort_rules.RULES
CALLS = {"jit", "pjit", "closed_call", "core_call", "eval_jaxpr", "remat2", "checkpoint"}
CALLS |= {"custom_jvp_call", "custom_vjp_call", "custom_vjp_call_jaxpr", "call_hi_primitive"}
_LONG_BODY = 2000  # equations


def _constant(graph: Graph, value: Any) -> Array | SharedArray:
    table = graph.tables.find(value)
    return lift(graph, value) if table is None else table


def flatten(graph: Graph, closed: Any, args: Sequence[Array]) -> list[Array]:
    """Return the outputs of a jaxpr, closed or not, for inputs given as arrays of nodes."""
    jaxpr = getattr(closed, "jaxpr", closed)
    consts = [_constant(graph, value) for value in getattr(closed, "consts", ())]
    values: dict[Any, Any] = dict(
        zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *args], strict=True)
    )

    def read(var: Any) -> Any:
        aval = var.aval
        if isinstance(var, Literal):
            return _constant(graph, np.asarray(var.val, aval.dtype))
        return values[var]

    is_shared = "jax/_src" in jaxpr.debug_info.func_src_info  # traced once, for many callers
    for eqn in jaxpr.eqns:
        name, inputs = eqn.primitive.name, [read(var) for var in eqn.invars]
        graph.origin = graph.origin if is_shared else eqn.source_info.traceback
        if inputs and isinstance(inputs[0], SharedArray) and is_view(eqn):
            values[eqn.outvars[0]] = inputs[0].viewed(eqn)
            continue
        if name in CALLS:
            outputs = flatten(graph, _callee(eqn), inputs)
        else:
            check_known(eqn)
            outputs = (_CONTROL.get(name) or _RULES[name])(graph, eqn, *inputs)
            outputs = outputs if eqn.primitive.multiple_results else [np.asarray(outputs, object)]
        for var, output in zip(eqn.outvars, outputs, strict=True):
            values[var] = np.asarray(output, dtype=object)
    return [read(var) for var in jaxpr.outvars]


def live_jaxpr(function: Callable[..., Any], *examples: Any) -> Any:
    """Return the function's trace, without the equations that no result needs."""
    closed = jax.make_jaxpr(function)(*examples)
    jaxpr, _ = dce_jaxpr(closed.jaxpr, [True] * len(closed.jaxpr.outvars), instantiate=True)
    return ClosedJaxpr(jaxpr, closed.consts)


def check_known(eqn: Any) -> None:
    name = eqn.primitive.name
    is_known = name in _RULES or name in _CONTROL or name in CALLS
    if not is_known or (name == "pure_callback" and not callee_of(eqn)):
        raise Unsupported(f"it uses the JAX primitive '{name}'")


def _callee(eqn: Any) -> Any:
    if eqn.primitive.name != "call_hi_primitive":
        return next(eqn.params[k] for k in ("jaxpr", "call_jaxpr", "fun_jaxpr") if k in eqn.params)
    # A high-level primitive has no body until it is asked to write itself in the usual ones.
    expand = functools.partial(eqn.primitive.to_lojax, **eqn.params)
    return jax.make_jaxpr(expand)(*[var.aval for var in eqn.invars])


def inner_jaxprs(eqn: Any) -> list[Any]:
    """Return the bodies of a call, a loop or a branch."""
    if eqn.primitive.name in CALLS:
        return [_callee(eqn)]
    if eqn.primitive.name == "custom_linear_solve":
        return [eqn.params["jaxprs"].solve]
    if eqn.primitive.name in _RULES:
        return []
    nested = [x for v in eqn.params.values() for x in (v if isinstance(v, tuple) else [v])]
    return [x for x in nested if hasattr(getattr(x, "jaxpr", x), "eqns")]


def is_unrolled(scan: Any) -> bool:
    """A scan that only carries state stays a loop. One that stacks is unrolled.

    So is a short body that takes slices, whose constants then fold. Copies of a long one, such as
    a step of the physics, would no longer fit in the CPU's cache.
    """
    n_consts, n_carry = scan_counts(scan)
    if scan.params["length"] <= 1 or len(scan.outvars) > n_carry:
        return True
    return len(scan.invars) > n_consts + n_carry and _size(scan.params["jaxpr"]) < _LONG_BODY


def _scan(graph: Graph, eqn: Any, *args: Array) -> list[Array]:
    body, length = eqn.params["jaxpr"], eqn.params["length"]
    n_consts, n_carry = scan_counts(eqn)
    consts, carry = list(args[:n_consts]), list(args[n_consts : n_consts + n_carry])
    sliced = args[n_consts + n_carry :]
    if not is_unrolled(eqn):
        queues = [x[::-1] if eqn.params["reverse"] else x for x in sliced]

        def iterate(nodes: list[Node]) -> list[Node]:
            """The slices are carried too, and move up by one in each turn."""
            arrays = shaped_like(nodes, carry + queues)
            waiting = arrays[n_carry:]
            inputs = consts + arrays[:n_carry] + [x[0, ...] for x in waiting]
            later = [np.concatenate([x[1:], x[-1:]]) for x in waiting]
            return flat(flatten(graph, body, inputs) + later)

        ends = graph.repeat(length, flat(carry + queues), iterate)
        return shaped_like(ends, carry + queues)[:n_carry]
    rows: list[list[Array]] = [[] for _ in range(length)]
    for i in reversed(range(length)) if eqn.params["reverse"] else range(length):
        outputs = flatten(graph, body, consts + carry + [x[i, ...] for x in sliced])
        carry, rows[i] = outputs[:n_carry], outputs[n_carry:]
    stacked = eqn.outvars[n_carry:]
    return carry + [stack([row[k] for row in rows], v.aval.shape) for k, v in enumerate(stacked)]


def scan_counts(eqn: Any) -> tuple[int, int]:
    """Count a scan's inputs that are constants, and those after them that are carried."""
    if "ft_in" in eqn.params:  # from JAX 0.11
        consts, carry, _ = eqn.params["ft_in"].unpack()
        return len(consts), len(carry)
    if "num_consts" not in eqn.params:
        raise Unsupported("this version of JAX describes 'scan' in a way that is not known here")
    return eqn.params["num_consts"], eqn.params["num_carry"]


def _while(graph: Graph, eqn: Any, *args: Array) -> list[Array]:
    n_test, n_body = eqn.params["cond_nconsts"], eqn.params["body_nconsts"]
    test_consts, body_consts = list(args[:n_test]), list(args[n_test : n_test + n_body])
    carry = list(args[n_test + n_body :])

    def test(values: list[Array]) -> Array:
        return flatten(graph, eqn.params["cond_jaxpr"], test_consts + values)[0]

    def any_of(flags: Array) -> Node:
        return functools.reduce(operator.or_, flat([flags]))

    # Under `vmap` there is a flag for each member of the batch, along the carries' first axes.
    flags = each(graph.if_running, test(carry))

    def iterate(nodes: list[Node]) -> list[Node]:
        active, *old = shaped_like(nodes[1:] if flags.ndim else nodes, [flags, *carry])
        new = flatten(graph, eqn.params["body_jaxpr"], body_consts + old)
        kept = [
            each(Node.where, active.reshape(active.shape + (1,) * (x.ndim - active.ndim)), x, y)
            for x, y in zip(new, old, strict=True)
        ]
        going = each(operator.and_, active, test(new))
        return [any_of(going), *flat([going] * (flags.ndim > 0) + kept)]

    start = [any_of(flags), *flat([flags] * (flags.ndim > 0) + carry)]
    return shaped_like(graph.loop(start, iterate)[-len(flat(carry)) :], carry)


def _size(closed: Any) -> int:
    """Count a jaxpr's equations, nested ones included: a rough measure of its cost."""
    eqns = getattr(closed, "jaxpr", closed).eqns
    own = sum(_LONG_BODY if callee_of(eqn) else 1 for eqn in eqns)
    return own + sum(_size(inner) for eqn in eqns for inner in inner_jaxprs(eqn))


def _cond(graph: Graph, eqn: Any, index: Array, *args: Array) -> list[Array]:
    """Every lane runs the cheapest branch. Each other one runs only if some lane takes it."""
    branches, chosen = eqn.params["branches"], index.item()
    if chosen.op == "const":
        return flatten(graph, branches[chosen.attr], args)
    cheapest, *others = sorted(range(len(branches)), key=lambda k: _size(branches[k]))
    outputs = flatten(graph, branches[cheapest], args)
    for k in others:
        taken = chosen.call("eq", k)
        if _size(branches[k]) < 8:
            arms = zip(flatten(graph, branches[k], args), outputs, strict=True)
            outputs = [each(taken.where, yes, no) for yes, no in arms]
        else:

            def branch(k: int = k) -> list[Node]:
                return flat(flatten(graph, branches[k], args))

            outputs = shaped_like(graph.when(taken, flat(outputs), branch), outputs)
    return outputs


def _platform_index(graph: Graph, eqn: Any) -> Array:
    """Take the branch that a CPU would, on every target, so that all targets agree."""
    platforms = list(eqn.params["platforms"])
    usable = [k for k, names in enumerate(platforms) if names is None or "cpu" in names]
    return lift(graph, np.int32(usable[0] if usable else len(platforms)))


def _linear_solve(graph: Graph, eqn: Any, *args: Array) -> list[Array]:
    lengths = eqn.params["const_lengths"]
    start = lengths.matvec + lengths.vecmat
    consts = args[start : start + lengths.solve]
    return flatten(graph, eqn.params["jaxprs"].solve, [*consts, *args[sum(lengths) :]])


def _callback(graph: Graph, eqn: Any, given: Array) -> list[Array]:
    """Under `vmap`, each row is a call of its own."""
    shape, rows = eqn.outvars[0].aval.shape, given.reshape(-1, given.shape[-1])
    results = [graph.call(callee_of(eqn), list(row), shape[-1]) for row in rows]
    return [np.array(results, object).reshape(shape)]


_CONTROL: dict[str, Callable[..., Any]] = {
    "scan": _scan,
    "while": _while,
    "cond": _cond,
    "pure_callback": _callback,
    "platform_index": _platform_index,
    "custom_linear_solve": _linear_solve,
}
