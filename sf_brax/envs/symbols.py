"""Symbols turn the floats among an env's arguments into inputs of its traced functions."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr

from sf_brax.envs import arguments
from sf_brax.envs.shape import PROGRESS, Parameter
from sf_brax.envs.symbol import Pins, Symbol
from sf_brax.errors import UsageError


class Symbols(arguments.Constants):
    """`Symbols` makes floats inputs. Without `stand_in`, only training's progress is one.

    An env that takes `parameters` gets no symbols. It is passed the inputs themselves.
    """

    def __init__(self, stand_in: bool = True) -> None:
        super().__init__()
        self.pins, self._stand_in = Pins(), stand_in
        self.floats: dict[str, list[Symbol]] = {}  # by dotted name
        self._free: tuple[Parameter, ...] = ()

    def arguments(self, defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        self.defaults, usual = defaults, arguments.dotted(defaults)

        def replaced(name: str, value: Any) -> Any:
            if isinstance(value, dict):
                return {key: replaced(f"{name}.{key}", x) for key, x in value.items()}
            # Some of Playground's weights are written as whole numbers.
            is_real = arguments.has_floats([value, usual.get(name)]) or "scales." in name
            fits = arguments.is_numeric(value) and name not in self.floats
            if not (is_real and fits and len(arguments.leaves(value)) <= arguments.MAX_NUMBERS):
                return value
            symbols = jax.tree.map(functools.partial(self._symbol, name), value)
            if self._stand_in:
                return symbols
            self.pins.names.add(name)
            return value

        return {name: replaced(name, x) for name, x in super().arguments(defaults, given).items()}

    def _symbol(self, name: str, value: float) -> Symbol:
        self.floats.setdefault(name, []).append(Symbol(self.pins, float(value), frozenset([name])))
        return self.floats[name][-1]

    def tell_progress(self, env: Any) -> None:
        for name in PROGRESS:
            if hasattr(env, name) and name not in self.floats:
                setattr(env, name, self._symbol(name, 0.0))

    def usual(self) -> dict[str, Any]:
        """Return the keywords for the env's calls, with the values that it was made with."""
        return {"parameters": jax.tree.map(float, self.passed)} if self._passes else {}

    @property
    def _passes(self) -> bool:
        return self._stand_in and bool(self.passed)

    def _settle_passed(self, function: Callable[..., Any], *examples: Any) -> None:
        traced = jax.make_jaxpr(function)(usual := self.usual(), *examples).jaxpr
        _, used = dce_jaxpr(traced, [True] * len(traced.outvars))
        is_used = jax.tree.unflatten(jax.tree.structure((usual, *examples)), used)[0]
        self._free = tuple(
            Parameter(name, tuple(arguments.leaves(value)))
            for name, value in sorted(usual["parameters"].items())
            if any(arguments.leaves(is_used["parameters"][name]))
        )

    def settle(self, function: Callable[..., Any], *examples: Any) -> tuple[Parameter, ...]:
        """Find the parameters that `function(keywords, *examples)` uses, and Python never read."""
        if self._passes:
            self._settle_passed(function, *examples)
            return self._free
        self.pins.names.update(self.passed or ())
        consts = jax.make_jaxpr(function)({}, *examples).consts
        if read := sorted(self.pins.names & set(PROGRESS)):
            raise UsageError(
                f"The env reads the value of {read[0]} in Python, which happens only once. Compute "
                "with it in jax.numpy, and use jnp.where for `if`."
            )
        used = {name for x in consts if type(x) is Symbol for name in x.names}
        self._free = tuple(
            Parameter(name, tuple(symbol.value for symbol in self.floats[name]))
            for name in sorted(used - self.pins.names)
        )
        return self._free

    def fixed(self) -> tuple[str, ...]:
        return tuple(sorted(self.pins.names))

    def call(self, function: Callable[..., Any], numbers: jax.Array, *args: Any) -> Any:
        """Call `function(keywords, *args)` with these numbers for the settled parameters."""
        weak = (jax.lax.full_like(0.0, numbers[k]) for k in range(len(numbers)))  # as floats are
        if self._passes:
            values = self.usual()["parameters"]
            values |= {
                x.name: jax.tree.map(lambda _: next(weak), values[x.name]) for x in self._free
            }
            return function({"parameters": values}, *args)
        closed, result = jax.make_jaxpr(functools.partial(function, {}), return_shape=True)(*args)
        staged = {id(x): next(weak) for each in self._free for x in self.floats[each.name]}
        free = {parameter.name for parameter in self._free}
        consts = [_staged(x, free, staged) for x in closed.consts]
        outputs = jaxpr_as_fun(ClosedJaxpr(closed.jaxpr, consts))(*jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(result), outputs)


def _staged(x: Any, free: set[str], known: dict[int, Any]) -> Any:
    """Return what `x` is in the current trace. `known` holds that by `id`, and grows."""
    if type(x) is not Symbol:
        return x
    if not x.names & free:
        return x.value
    if id(x) not in known:
        assert x.recipe is not None
        function, args, position = x.recipe
        result: Sequence[Any] = function(*[_staged(arg, free, known) for arg in args])
        known[id(x)] = result if position is None else result[position]
    return known[id(x)]
