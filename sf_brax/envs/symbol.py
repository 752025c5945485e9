"""A number that JAX takes for an input, and that Python takes for its value.

An env is built with these in place of its floats. Arithmetic on them is noted, and can be done
again from other values. Whatever needs the value itself, such as an `if`, gets it, and pins the
parameters that it came from: those are then compiled in.
"""

import contextlib
import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core as extended

_core: Any = extended if hasattr(extended, "set_current_trace") else jax.core
_Tracer: Any = jax.core.Tracer
_Trace: Any = jax.core.Trace
Recipe = tuple[Callable[..., Any], Sequence[Any], int | None]  # with which of its results this is
_ARITHMETIC = ("add", "sub", "mul", "truediv", "pow")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_CONVERSIONS: dict[str, Callable[..., Any]] = {
    **{kind.__name__: kind for kind in (bool, int, float, complex, str, repr, hash, round, format)},
    **{name: getattr(math, name) for name in ("floor", "ceil", "trunc")},
    "index": operator.index,
}
_UFUNCS = dict(zip(("add", "subtract", "multiply", "divide", "power"), _ARITHMETIC, strict=True))
_MIDDLEMEN = ("abc", "numpy")


class Pins(_Trace):  # type: ignore[misc]
    """The pinned names. As JAX's current trace, it notes what is computed outside any other."""

    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()
        with _core.take_current_trace() as outer:
            self._outer = outer

    @contextlib.contextmanager
    def noting(self) -> Iterator[None]:
        with _core.set_current_trace(self):
            yield

    def stage_value(self, value: Any) -> Any:
        return value if isinstance(value, Symbol) else self._outer.stage_value(value)

    def process_primitive(self, primitive: Any, args: Sequence[Any], params: Any) -> Any:
        def apply(*values: Any) -> Any:
            return primitive.bind(*values, **params)

        with _core.set_current_trace(self._outer):
            result = apply(*map(value_of, args))
        if not (names := _names_in(args)):
            return result
        if not primitive.multiple_results:
            return Symbol(self, result, names, (apply, args, None))
        return [Symbol(self, x, names, (apply, args, k)) for k, x in enumerate(result)]

    def process_call(self, primitive: Any, function: Any, args: Sequence[Any], *_: Any) -> Any:
        with self.noting():
            return function.call_wrapped(*args)

    def process_custom_jvp_call(self, primitive: Any, function: Any, *rest: Any, **_: Any) -> Any:
        return self.process_call(primitive, function, rest[-1])

    process_custom_vjp_call = process_custom_jvp_call


class Symbol(_Tracer):  # type: ignore[misc]
    """A traced number that keeps its value. One without a recipe is a parameter itself."""

    __slots__ = ("aval", "names", "recipe", "value")

    def __init__(
        self, pins: Pins, value: Any, names: frozenset[str], recipe: Recipe | None = None
    ) -> None:
        aval = jax.typeof(value)
        super().__init__(*(pins, aval)[: 1 + ("aval" in _Tracer.__slots__)])
        self.aval, self.value, self.names, self.recipe = aval, value, names, recipe

    def pinned(self) -> Any:
        self._trace.names.update(self.names)
        return self.value

    def to_concrete_value(self) -> Any:
        """Pin the value, unless JAX only asks whether there is one, and does as well without."""
        frame: Any = sys._getframe(1)
        while frame.f_code.co_name == "to_concrete_value":
            frame = frame.f_back
        return None if frame.f_code.co_name == "is_concrete" else self.pinned()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The class for which an env's `isinstance(weight, float)` holds, and JAX's does not."""
        frame: Any = sys._getframe(1)
        while (package := frame.f_globals.get("__name__", "").partition(".")[0]) in _MIDDLEMEN:
            frame = frame.f_back
        return type(self.value) if _is_scalar(self.value) and package != "jax" else Symbol

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.pinned(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **named: Any) -> Any:
        """Run a ufunc, or NumPy would leave `array *= symbol` to us and change nothing in place."""
        if method == "__call__" and not named and (name := _UFUNCS.get(ufunc.__name__)):
            if any(isinstance(value_of(x), jax.Array) for x in args):
                return getattr(jax.numpy, ufunc.__name__)(*args)
            return _between_numbers(getattr(operator, name), args, is_noted=True)
        self._trace.names.update(_names_in(args))
        return getattr(ufunc, method)(*map(value_of, args), **named)

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def item(self, *index: Any) -> Any:
        return np.asarray(self).item(*index)

    def __copy__(self) -> "Symbol":
        return self

    def __deepcopy__(self, memo: Any) -> "Symbol":
        return self


def value_of(x: Any) -> Any:
    return x.value if type(x) is Symbol else x


def _is_scalar(value: Any) -> bool:
    return type(value) in (bool, int, float, np.float64, np.bool_)


def _names_in(values: Iterable[Any]) -> frozenset[str]:
    return frozenset(name for x in values if type(x) is Symbol for name in x.names)


def _between_numbers(function: Callable[..., Any], args: Sequence[Any], is_noted: bool) -> Any:
    """Apply a function outside any trace, so that Python can still read the result."""
    values, pins = [*map(value_of, args)], next(x for x in args if type(x) is Symbol)._trace
    result = function(*values)
    if is_noted and all(map(_is_scalar, [*values, result])) and type(result) is not int:
        return Symbol(pins, result, _names_in(args), (function, args, None))
    pins.names.update(_names_in(args))
    return result


def _operator(name: str, is_noted: bool, swapped: bool = False) -> Callable[..., Any]:
    function = getattr(operator, f"__{name}__")
    arrays = getattr(_Tracer, f"__{'r' * swapped}{name}__")

    def method(self: Symbol, *other: Any) -> Any:
        args = (*other, self) if swapped else (self, *other)
        if any(isinstance(value_of(x), jax.Array) for x in args):
            return arrays(self, *other)
        return _between_numbers(function, args, is_noted)

    return method


def _conversion(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *more: function(self.pinned(), *more)


def _define_methods() -> None:
    for name in (*_ARITHMETIC, "floordiv", "mod"):
        setattr(Symbol, f"__r{name}__", _operator(name, name in _ARITHMETIC, swapped=True))
    for name in (*_ARITHMETIC, *_COMPARISONS, "neg", "pos", "abs", "floordiv", "mod"):
        setattr(Symbol, f"__{name}__", _operator(name, name not in ("floordiv", "mod")))
    for name, function in _CONVERSIONS.items():
        setattr(Symbol, f"__{name}__", _conversion(function))


_define_methods()
