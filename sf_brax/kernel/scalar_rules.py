"""JAX's element-wise primitives, as scalar operations."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from sf_brax.kernel.arrays import Array, each, kind_of
from sf_brax.kernel.graph import Graph, Node, Unsupported

Rule = Callable[..., Any]
_SIGN_BIT = -(2**31)
_INT = np.dtype(np.int32)


def _plain(f: Callable[..., Node]) -> Rule:
    return lambda graph, eqn, *args: each(f, *args)


def _named(op: str) -> Rule:
    def rule(graph: Graph, eqn: Any, *args: Array) -> Array:
        if len({kind_of(var.aval.dtype) for var in eqn.invars}) > 1:
            raise Unsupported(f"it applies '{op}' to numbers of different types")
        return each(functools.partial(graph.op, op), *args)

    return rule


def ordered(op: str, dtype: Any) -> Callable[[Node, Node], Node]:
    """A comparison, `min` or `max`, which depend on how words and flags are read."""
    if dtype == np.uint32:
        flip = _SIGN_BIT if op in ("min", "max") else 0

        def unsigned(x: Node, y: Node) -> Node:
            result = (x ^ _SIGN_BIT).call(op, y ^ _SIGN_BIT)
            return result ^ flip if flip else result

        return unsigned
    if dtype == np.bool_:
        if op in ("min", "max"):
            return operator.and_ if op == "min" else operator.or_
        return lambda x, y: convert(x, dtype, _INT).call(op, convert(y, dtype, _INT))
    return lambda x, y: x.call(op, y)


def _ordering(op: str) -> Rule:
    return lambda graph, eqn, x, y: each(ordered(op, eqn.invars[0].aval.dtype), x, y)


def convert(x: Node, source: Any, target: Any) -> Node:
    graph, kind = x.graph, kind_of(target)
    if kind == x.kind:
        return x
    if kind == "b":
        return x.call("ne", 0)
    if x.kind == "b":
        return x.where(graph.const(1, kind), graph.const(0, kind))
    if kind == "i":
        if target == np.uint32:
            raise Unsupported("it converts floats to unsigned integers")
        inside = (abs(x) < 2.0**31).where(x, 0.0).call("to_int")
        return (x >= 2.0**31).where(2**31 - 1, (x <= -(2.0**31)).where(_SIGN_BIT, inside))
    if source == np.uint32:
        return x.call("shr", 16).call("to_float") * 65536.0 + (x & 0xFFFF).call("to_float")
    return x.call("to_float")


def converted(x: Array, source: Any, target: Any) -> Array:
    return x if source == target else each(lambda node: convert(node, source, target), x)


def _convert(graph: Graph, eqn: Any, x: Array) -> Array:
    return converted(x, eqn.invars[0].aval.dtype, eqn.outvars[0].aval.dtype)


def _bitcast(graph: Graph, eqn: Any, x: Array) -> Array:
    kind = kind_of(eqn.outvars[0].aval.dtype)
    op = "as_float" if kind == "f" else "as_int"
    return each(lambda node: node if node.kind == kind else node.call(op), x)


def _unsigned_quotient(x: Node, y: Node) -> Node:
    """Divide half of `x`, which is a valid signed number, then correct the last bit."""
    at_least = ordered("ge", np.uint32)
    rough = (y < 0).where(0, (x.call("shr", 1) / y).call("shl", 1))
    return at_least(x - rough * y, y).where(rough + 1, rough)


def _division(remainder: bool) -> Rule:
    def rule(graph: Graph, eqn: Any, x: Array, y: Array) -> Array:
        dtype = eqn.outvars[0].aval.dtype
        if kind_of(dtype) == "f":
            return each(functools.partial(graph.op, "rem" if remainder else "div"), x, y)
        divide = _unsigned_quotient if dtype == np.uint32 else operator.truediv
        quotient = each(lambda a, b: b.call("eq", 0).where(-1, divide(a, b)), x, y)
        return each(lambda a, b, q: a - q * b, x, y, quotient) if remainder else quotient

    return rule


def _shift(op: str) -> Rule:
    def shift(x: Node, amount: Node) -> Node:
        beyond = x.call("sar", 31) if op == "sar" else x.graph.const(0, "i")
        return (amount & ~31).call("eq", 0).where(x.call(op, amount), beyond)

    return _plain(shift)


def _integer_pow(graph: Graph, eqn: Any, x: Array) -> Array:
    exponent = eqn.params["y"]

    def power(base: Node) -> Node:
        product = functools.reduce(operator.mul, [base] * abs(exponent), graph.const(1, base.kind))
        return product if exponent >= 0 else 1 / product

    return each(power, x)


def _select_n(which: Node, *cases: Node) -> Node:
    if which.kind == "b":
        return which.where(cases[-1], cases[0])
    chosen = cases[0]
    for k, case in enumerate(cases[1:], 1):
        chosen = which.call("eq", k).where(case, chosen)
    return chosen


def _round(graph: Graph, eqn: Any, x: Array) -> Array:
    def away_from_zero(node: Node) -> Node:
        whole = abs(node).call("floor")
        return (abs(node) - whole >= 0.5).where(whole + 1, whole).call("copysign", node)

    to_even = int(eqn.params["rounding_method"]) == 1
    return each(lambda node: node.call("rint") if to_even else away_from_zero(node), x)


def _pow(x: Node, y: Node) -> Node:
    return x.call("pow", y if y.kind == "f" else y.call("to_float"))


def _polynomial(x: Node, *coefficients: Node) -> Node:
    """The constant term comes first."""
    return functools.reduce(lambda total, term: total * x + term, reversed(coefficients))


_SAME_NAME = ["add", "sub", "mul", "neg", "and", "or", "xor", "eq", "ne", "sqrt", "floor", "sin"]
_SAME_NAME += ["cos", "asin", "acos", "atan2", "exp", "expm1", "log", "log1p", "tanh", "erf_inv"]

RULES: dict[str, Rule] = {
    **{name: _named(name) for name in _SAME_NAME},
    **{name: _ordering(name) for name in ("lt", "le", "gt", "ge", "min", "max")},
    "add_any": _named("add"),
    "abs": _plain(lambda x: abs(x) if x.kind == "f" else (x < 0).where(-x, x)),
    "not": _plain(lambda x: ~x if x.kind == "b" else x ^ -1),
    "div": _division(remainder=False),
    "rem": _division(remainder=True),
    "pow": _plain(_pow),
    "integer_pow": _integer_pow,
    "square": _plain(lambda x: x * x),
    "one_minus_square": _plain(lambda x: (1 + x) * (1 - x)),
    "polynomial": _plain(_polynomial),
    "fmuladd": _plain(lambda x, y, z: x * y + z),
    "log2": _plain(lambda x: x.call("log") / math.log(2)),
    "sinpi": _plain(lambda x: (x * math.pi).call("sin")),
    "cospi": _plain(lambda x: (x * math.pi).call("cos")),
    "rsqrt": _plain(lambda x: 1 / x.call("sqrt")),
    "ceil": _plain(lambda x: -(-x).call("floor")),
    "round": _round,
    "sign": _plain(lambda x: (x > 0).where(1, (x < 0).where(-1, x))),
    "tan": _plain(lambda x: x.call("sin") / x.call("cos")),
    "atan": _plain(lambda x: x.call("atan2", 1.0)),
    "logistic": _plain(lambda x: 1 / (1 + (-x).call("exp"))),
    "is_finite": _plain(lambda x: abs(x) < math.inf),
    "clamp": _plain(lambda low, x, high: x.clip(low, high)),
    "select_n": _plain(_select_n),
    "shift_left": _shift("shl"),
    "shift_right_logical": _shift("shr"),
    "shift_right_arithmetic": _shift("sar"),
    "convert_element_type": _convert,
    "bitcast_convert_type": _bitcast,
}
