"""Elementary functions in terms of the operations that every vector unit has.

Each is a range reduction and a polynomial, accurate to a few units in the last place, and each
passes a NaN through. Sine and cosine keep that accuracy up to about 1e4 radians.
"""

import functools
import math
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from sf_brax.kernel.graph import Node

_LN2_HIGH = 0.693359375  # few bits, so that its product with an exponent is exact
_PI_PARTS = (3.140625, 0.0009675025939941406, 1.5099579909783765e-07)
_ROUNDER = 1.5 * 2**23 + 127  # a sum with this is whole, and its low bits are a float's exponent
# (exp(r) - 1 - r) / r^2 for |r| <= log(2) / 2, lowest power first: a minimax fit.
_QUICK_EXP_TAIL = (0.49999177, 0.16666481, 0.041895395, 0.0083724895)


@functools.cache
def _fit(f: Callable[[float], float], low: float, high: float, degree: int) -> tuple[float, ...]:
    """Return the coefficients, highest first, of `f`'s Chebyshev interpolant on an interval."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(f), degree, domain=[low, high])
    return tuple(series.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist())


def _poly(x: Node, f: Callable[[float], float], low: float, high: float, degree: int) -> Node:
    first, *rest = _fit(f, low, high, degree)
    return functools.reduce(lambda total, c: total * x + c, rest, x.graph.const(first, "f"))


# The smooth remainders that the polynomials stand for. Odd functions take the squared argument.


def _sin_tail(z: float) -> float:
    return (math.sin(math.sqrt(z)) / math.sqrt(z) - 1) / z


def _atan_tail(z: float) -> float:
    return (math.atan(math.sqrt(z)) / math.sqrt(z) - 1) / z


def _atanh_tail(z: float) -> float:
    return (math.atanh(math.sqrt(z)) / math.sqrt(z) - 1) / z


def _exp_tail(r: float) -> float:
    return sum(r**k / math.factorial(k + 2) for k in range(12))


def _erf_inv_ratio(w: float) -> float:
    x = math.sqrt(-math.expm1(-w))
    return NormalDist().inv_cdf((x + 1) / 2) / math.sqrt(2) / x


def _erf_inv_centre(shifted: float) -> float:
    return _erf_inv_ratio(shifted + 2.5)


def _erf_inv_tail(shifted_root: float) -> float:
    return _erf_inv_ratio((shifted_root + 3) ** 2)


def _sine(x: Node, half_turns: Node, parity: Node) -> Node:
    """Return `sin(x - half_turns * pi)`, negated where `parity` is odd."""
    r = functools.reduce(lambda rest, part: rest - half_turns * part, _PI_PARTS, x)
    z = r * r
    value = r + r * z * _poly(z, _sin_tail, 0, 2.5, 4)
    return (value.call("as_int") ^ parity.call("to_int").call("shl", 31)).call("as_float")


def sin(x: Node) -> Node:
    turns = (x * (1 / math.pi)).call("rint")
    return _sine(x, turns, turns)


def cos(x: Node) -> Node:
    turns = (x * (1 / math.pi) + 0.5).call("rint")
    return _sine(x, turns - 0.5, turns)


def atan2(y: Node, x: Node) -> Node:
    steep = abs(y) > abs(x)
    longer = steep.where(abs(y), abs(x))
    t = steep.where(abs(x), abs(y)) / longer.call("eq", 0).where(1.0, longer)
    z = t * t
    angle = t + t * z * _poly(z, _atan_tail, 0, 1, 7)
    angle = steep.where(math.pi / 2 - angle, angle)
    return (x < 0).where(math.pi - angle, angle).call("copysign", y)


def _other_leg(x: Node) -> Node:
    return ((1 - x) * (1 + x)).call("sqrt")


def _exp_parts(x: Node) -> tuple[Node, Node]:
    """Return `scale` and `rest` with `exp(x) = scale * (1 + rest)`, for `x` in [-87, 88.3]."""
    n = (x * (1 / math.log(2))).call("rint")
    r = x - n * _LN2_HIGH - n * (math.log(2) - _LN2_HIGH)
    scale = (n.call("to_int") + 127).call("shl", 23).call("as_float")
    return scale, r + r * r * _poly(r, _exp_tail, -0.35, 0.35, 4)


def quick_exp_parts(x: Node) -> tuple[Node, Node]:
    """Return `_exp_parts` to 4e-7 near zero, in a few steps that wait little for each other."""
    rounded = x * (1 / math.log(2)) + _ROUNDER
    scale = rounded.call("as_int").call("shl", 23).call("as_float")
    r = x + (rounded - _ROUNDER) * -math.log(2)
    square, (c0, c1, c2, c3) = r * r, _QUICK_EXP_TAIL
    return scale, r + square * ((c0 + r * c1) + square * (c2 + r * c3))


def exp(x: Node) -> Node:
    scale, rest = _exp_parts(x.clip(-87.0, 88.3))
    return (x < -87.0).where(0.0, (x > 88.3).where(math.inf, scale + scale * rest))


def expm1_negative(x: Node) -> Node:
    """Return `exp(x) - 1`. This is valid only for `x <= 0`, and cheaper for it."""
    scale, rest = _exp_parts(x.call("max", -87.0))
    return scale * rest + (scale - 1)


def expm1(x: Node) -> Node:
    return (x > 88.3).where(math.inf, expm1_negative(x.call("min", 88.3)))


def tanh(x: Node) -> Node:
    e = expm1_negative(abs(x) * -2.0)
    return (e / (e + 2)).call("copysign", x)


def log(x: Node) -> Node:
    bits = x.call("as_int")
    exponent = (bits - 0x3F3504F3).call("sar", 23)  # the mantissa lands in [sqrt(1/2), sqrt(2))
    mantissa = (bits - exponent.call("shl", 23)).call("as_float")
    s = (mantissa - 1) / (mantissa + 1)
    z = s * s
    value = 2 * (s + s * z * _poly(z, _atanh_tail, 0, 0.03, 2))
    value = value + exponent.call("to_float") * math.log(2)
    edge = x.call("eq", 0).where(-math.inf, (x > 0).where(x, math.nan))
    return ((x > 0) & (x < math.inf)).where(value, edge)


def log1p(x: Node) -> Node:
    u = x + 1
    return (u.call("eq", 1) | u.call("eq", math.inf)).where(x, log(u) * (x / (u - 1)))


def power(x: Node, y: Node) -> Node:
    if y.op == "const" and y.attr in (0.5, 2):
        return x * x if y.attr == 2 else x.call("sqrt")
    size = exp(y * log(abs(x)))
    odd = (y * 0.5).call("floor").call("ne", y * 0.5)
    signed = y.call("floor").call("eq", y).where(odd.where(-size, size), math.nan)
    return y.call("eq", 0).where(1.0, (x < 0).where(signed, size))


def erf_inv(x: Node) -> Node:
    w = -log((1 - x) * (1 + x))
    centre = _poly(w - 2.5, _erf_inv_centre, -2.5, 2.5, 9)
    tail = _poly(w.call("sqrt") - 3, _erf_inv_tail, -0.77, 1.1, 9)
    return x * abs(x).call("eq", 1).where(math.inf, (w < 5).where(centre, tail))


def rem(x: Node, y: Node) -> Node:
    return x - y * abs(x / y).call("floor").call("copysign", x / y)


def _extremum(beats: str) -> Callable[[Node, Node], Node]:
    def choose(x: Node, y: Node) -> Node:
        take_y = y.call(beats, x)
        if y.kind == "f" and (y.op != "const" or math.isnan(y.attr)):
            take_y = take_y | y.call("ne", y)
        return take_y.where(y, x)

    return choose


EXPANSIONS: dict[str, Callable[..., Node]] = {
    "sin": sin,
    "cos": cos,
    "atan2": atan2,
    "asin": lambda x: atan2(x, _other_leg(x)),
    "acos": lambda x: atan2(_other_leg(x), x),
    "exp": exp,
    "expm1": expm1,
    "tanh": tanh,
    "log": log,
    "log1p": log1p,
    "pow": power,
    "erf_inv": erf_inv,
    "rem": rem,
}
EXTREMA = {"max": _extremum("gt"), "min": _extremum("lt")}  # the expansions above use these
