"""New values are checked here against the parameters that an env reads at run time."""

import math
from collections.abc import Mapping
from typing import Any

from sf_brax.envs.arguments import dotted, is_numeric, leaves
from sf_brax.envs.shape import EnvShape, Parameter
from sf_brax.errors import UsageError, suggestion

Values = dict[str, tuple[float, ...]]
_LARGEST = 1e38


def named(shape: EnvShape, name: str, asker: str) -> Parameter:
    """Return the parameter of that name. `asker` is the flag or the method that gave the name."""
    known = {parameter.name: parameter for parameter in shape.parameters}
    if name in known:
        return known[name]
    if name in shape.fixed:
        raise UsageError(
            f"{asker}: {name} cannot change during a run, since the env reads its value in Python. "
            "Set it as one of the env's arguments, or compute with it only in jax.numpy."
        )
    ending = [other for other in known if other.endswith(f".{name.rpartition('.')[2]}")]
    hint = f" Did you mean {ending[0]}?" if ending else suggestion(name, known)
    raise UsageError(
        f"{asker}: the env's step has no parameter {name!r}.{hint} "
        f"It has {', '.join(known) or 'none'}."
    )


def check_limits(shape: EnvShape, values: Values, asker: str) -> None:
    for limit in shape.limits:
        if limit.name in values:
            limit.check(values[limit.name], asker)


def numbers(parameter: Parameter, value: Any, asker: str) -> tuple[float, ...]:
    """Check a parameter's new numbers. An infinity may stay where the env has one."""
    found, size = leaves(value), len(parameter.values)
    fits = is_numeric(value) and len(found) == size
    if not (fits and all(abs(x) < _LARGEST or x in parameter.values for x in found)):
        wanted = "a finite number" if size == 1 else f"a list of {size} finite numbers"
        raise UsageError(f"{asker}: {parameter.name} must be {wanted}, not {value!r}.")
    return tuple(map(float, found))


def checked(shape: EnvShape, given: Mapping[str, Any], asker: str) -> Values:
    """Check new values of parameters. `given` may nest its names, or dot them."""
    values = {k: numbers(named(shape, k, asker), x, asker) for k, x in dotted(given).items()}
    check_limits(shape, values, f"{asker}:")
    return values


def usable(shape: EnvShape, stored: Mapping[str, Any]) -> Values:
    """Return those of a checkpoint's values that the env still has."""
    sizes = {parameter.name: len(parameter.values) for parameter in shape.parameters}
    return {
        name: tuple(value)
        for name, value in stored.items()
        if is_numeric(value) and len(value) == sizes.get(name) and not any(map(math.isnan, value))
    }


def in_order(shape: EnvShape, changed: Values) -> list[float]:
    """Return the numbers of all parameters, as a step reads them."""
    return [x for each in shape.parameters for x in changed.get(each.name, each.values)]
