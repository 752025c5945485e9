"""What each scalar operation means, and the algebraic identities that remove it.

Zeros that are known at compile time are structural: `x * 0` and `x - x` fold to zero even though
a NaN `x` would survive them at run time, and the sign of a zero is not kept.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from sf_brax.kernel.threefry import CIPHERS

if TYPE_CHECKING:
    from sf_brax.kernel.graph import Kind, Node

COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "min", "max", "eq", "ne"})
_WORD = 0xFFFFFFFF
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("eq", "ne", "lt", "le", "gt", "ge"), "b"),
    **dict.fromkeys(("to_float", "as_float"), "f"),
    **dict.fromkeys(("to_int", "as_int"), "i"),
}


def canonical(value: Any, kind: Kind) -> float | int | bool:
    """Return the Python number that stands for `value` in a node of this kind."""
    if kind == "f":
        return float(np.float32(value)) + 0.0
    if kind == "i":
        return ((int(value) + 2**31) & _WORD) - 2**31
    return bool(value)


def result_kind(op: str, args: Sequence[Node]) -> Kind:
    return _KINDS.get(op) or args[-1].kind


def _erf_inv(x: float) -> float:
    if not abs(x) < 1:
        return math.copysign(math.inf, x) if abs(x) == 1 else math.nan
    return NormalDist().inv_cdf((x + 1) / 2) / math.sqrt(2)


_ANY_KIND: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor")},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.not_,
    "select": lambda flag, yes, no: yes if flag else no,
    "min": np.minimum,
    "max": np.maximum,
}
_FLOAT: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("sqrt", "floor", "rint", "copysign", "sin", "cos")},
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh")},
    "div": np.divide,
    "rem": np.fmod,
    "pow": np.power,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan2": np.arctan2,
    "erf_inv": _erf_inv,
    "to_int": lambda x: np.clip(np.nan_to_num(x), -(2**31), 2**31 - 1),
    "as_int": lambda x: np.float32(x).view(np.int32),
}
_INTEGER: dict[str, Callable[..., Any]] = {
    "div": lambda x, y: int(x / y) if y else -1,
    "shl": lambda x, y: x << (y & 31),
    "shr": lambda x, y: (x & _WORD) >> (y & 31),
    "sar": lambda x, y: x >> (y & 31),
    "to_float": float,
    "as_float": lambda x: np.int32(x).view(np.float32),
}


def evaluate(op: str, args: Sequence[Node]) -> Any:
    """Return the value of `op` on constant nodes."""
    if op in CIPHERS:  # on arrays, since NumPy 1 widens a scalar that meets a Python integer
        return CIPHERS[op](*np.array([[arg.attr & _WORD] for arg in args], np.uint32))[0]
    meaning = _ANY_KIND.get(op) or (_FLOAT if args[0].kind == "f" else _INTEGER)[op]
    return meaning(*[arg.attr for arg in args])


def _is(node: Node, value: float) -> bool:
    return node.op == "const" and bool(node.attr == value)


# In a commutative operation, a constant is the second argument. Negations move outwards, where
# they cancel or turn into subtractions, so that `a * b` and `-a * b` share one product.


def _add(x: Node, y: Node) -> Node | None:
    if _is(y, 0):
        return x
    if y.op == "neg":
        return x - y.args[0]
    return y - x.args[0] if x.op == "neg" else None


def _sub(x: Node, y: Node) -> Node | None:
    if x is y:
        return x.graph.const(0, x.kind)
    if _is(y, 0):
        return x
    if _is(x, 0):
        return -y
    if y.op == "neg":
        return x + y.args[0]
    return -(x.args[0] + y) if x.op == "neg" else None


def _mul(x: Node, y: Node) -> Node | None:
    if y.op == "const":
        if y.attr in (0, 1):
            return x if y.attr else y
        if y.attr == -1:
            return -x
    if x.op == "neg":
        return -(x.args[0] * y)
    return -(x * y.args[0]) if y.op == "neg" else None


def _div(x: Node, y: Node) -> Node | None:
    if x.kind != "f":
        return None
    if _is(x, 0):
        return x
    if y.op == "const" and 1e-30 < abs(y.attr) < 1e30:
        return x * float(1 / y.attr)
    return -(x.args[0] / y) if x.op == "neg" else None


def _select(flag: Node, yes: Node, no: Node) -> Node | None:
    if flag.op == "const":
        return yes if flag.attr else no
    if yes is no:
        return yes
    return flag.args[0].where(no, yes) if flag.op == "not" else None


def _and(x: Node, y: Node) -> Node | None:
    if _is(y, 0):
        return y
    return x if x is y or (x.kind == "b" and y.op == "const") else None


def _or(x: Node, y: Node) -> Node | None:
    if x is y or _is(y, 0):
        return x
    return y if x.kind == "b" and y.op == "const" else None


def _min(x: Node, y: Node) -> Node | None:
    """Fold a clip to a single point. Brax locks a joint's unused axes this way."""
    if y.op == "const" and x.op == "max" and x.args[1] is y:
        return y
    return None


def _undoes(op: str) -> Callable[[Node], Node | None]:
    return lambda x: x.args[0] if x.op == op else None


IDENTITIES: dict[str, Callable[..., Node | None]] = {
    "add": _add,
    "sub": _sub,
    "mul": _mul,
    "div": _div,
    "select": _select,
    "min": _min,
    "and": _and,
    "or": _or,
    "neg": _undoes("neg"),
    "not": _undoes("not"),
    "as_int": _undoes("as_float"),
    "as_float": _undoes("as_int"),
    "abs": lambda x: abs(x.args[0]) if x.op in ("neg", "abs") else None,
}
