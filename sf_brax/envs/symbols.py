"""Turns the floats among an env's arguments into inputs of its traced functions."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from sf_brax.envs import arguments
from sf_brax.envs.shape import PROGRESS, Parameter
from sf_brax.envs.symbol import Pins, Symbol
from sf_brax.errors import UsageError


class Symbols(arguments.Constants):
    """Without `stand_in`, only training's progress is an input."""

    def __init__(self, stand_in: bool = True) -> None:
        super().__init__()
        self.pins, self._stand_in = Pins(), stand_in
        self.defaults: Mapping[str, Any] = {}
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

    def settle(self, function: Callable[..., Any], *examples: Any) -> tuple[Parameter, ...]:
        """The parameters that `function` computes with, less those that Python has read."""
        consts = jax.make_jaxpr(function)(*examples).consts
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
        """`function(*args)`, where the settled parameters have these numbers, in their order."""
        closed, result = jax.make_jaxpr(function, return_shape=True)(*args)
        inputs = [symbol for parameter in self._free for symbol in self.floats[parameter.name]]
        # Weakly typed, as Python's floats are.
        staged = {id(x): jax.lax.full_like(0.0, numbers[k]) for k, x in enumerate(inputs)}
        free = {parameter.name for parameter in self._free}
        consts = [_staged(x, free, staged) for x in closed.consts]
        outputs = jaxpr_as_fun(ClosedJaxpr(closed.jaxpr, consts))(*jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(result), outputs)


def _staged(x: Any, free: set[str], known: dict[int, Any]) -> Any:
    """What `x` is in the current trace. `known` holds that by `id`, and grows."""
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
