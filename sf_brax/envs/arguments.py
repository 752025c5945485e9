"""An env's arguments by dotted name, and which other values a kernel can be run with."""

import copy
import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from sf_brax.errors import UsageError

MAX_NUMBERS = 1024  # in a list that is a parameter


def dotted_pairs(nested: Mapping[str, Any], prefix: str = "") -> list[tuple[str, Any]]:
    pairs = []
    for key, value in nested.items():
        is_group = isinstance(value, Mapping) and value
        pairs += dotted_pairs(value, f"{prefix}{key}.") if is_group else [(prefix + key, value)]
    return pairs


def dotted(nested: Mapping[str, Any]) -> dict[str, Any]:
    return dict(dotted_pairs(nested))


def is_plain(value: Any) -> bool:
    """Tell whether JSON can hold the value whole."""
    if isinstance(value, dict):
        return all(isinstance(key, str) and is_plain(x) for key, x in value.items())
    if type(value) in (list, tuple):
        return all(map(is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def plain_json(values: Mapping[str, Any]) -> str:
    """Return the values as JSON, in which arrays and tensors become lists."""
    try:
        return json.dumps(values, sort_keys=True, default=lambda x: x.tolist())
    except AttributeError:
        raise UsageError(f"The env's arguments must be plain values, not {values}.") from None


def leaves(value: Any) -> list[Any]:
    return [x for part in value for x in leaves(part)] if _is_list(value) else [value]


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple)


def is_numeric(value: Any) -> bool:
    """Tell whether the value is a number, or lists of them."""
    return bool(found := leaves(value)) and all(type(x) in (int, float) for x in found)


def has_floats(value: Any) -> bool:
    return any(isinstance(x, float) for part in dotted({"": value}).values() for x in leaves(part))


def float_defaults(make: Callable[..., Any]) -> dict[str, Any]:
    """Return those defaults of a callable's arguments that hold floats."""
    return {
        name: each.default
        for name, each in inspect.signature(make).parameters.items()
        if each.kind is not each.POSITIONAL_ONLY
        and is_plain(each.default)
        and has_floats(each.default)
    }


def _nesting(value: Any) -> Any:
    return [_nesting(part) for part in value] if _is_list(value) else None


def _set_entry(holder: Any, path: str, value: Any) -> bool:
    """Set the entry of nested dictionaries at a dotted path, and tell whether there was one."""
    if not isinstance(holder, dict):
        return False
    if path in holder:
        holder[path] = value
        return True
    heads = [key for key in holder if path.startswith(f"{key}.")]
    return any(_set_entry(holder[key], path[len(key) + 1 :], value) for key in heads)


def combined(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Override defaults. A dotted name sets one entry, and a group of dotted ones may be nested."""
    result = copy.deepcopy(dict(defaults))
    for key, value in sorted(given.items()):
        if isinstance(value, Mapping) and any(name.startswith(f"{key}.") for name in defaults):
            result |= dotted({key: value})
        elif not _set_entry(result, key, copy.deepcopy(value)):
            result[key] = copy.deepcopy(value)
    return result


def merged(earlier: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Put `given` on top of `earlier`, entry by entry. Either may nest its names, or dot them."""
    replaced = dotted(given)

    def kept(group: Mapping[str, Any], prefix: str) -> dict[str, Any]:
        entries = {k: x for k, x in group.items() if prefix + k not in replaced}
        parts = {k: kept(x, f"{prefix}{k}.") for k, x in entries.items() if isinstance(x, Mapping)}
        return {k: parts.get(k, x) for k, x in entries.items() if parts.get(k, True) or not x}

    def joined(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
        groups = [k for k, x in new.items() if all(isinstance(y, Mapping) for y in (x, old.get(k)))]
        return {**old, **new, **{k: joined(old[k], new[k]) for k in groups}}

    return joined(kept(earlier, ""), given)


class Constants:
    """`Constants` gives a source its env's arguments as they are. `Symbols` makes them inputs."""

    def __init__(self, for_drawing: bool = False) -> None:
        self.for_drawing = for_drawing  # whether the env's looks are wanted too
        self.defaults: Mapping[str, Any] = {}
        self.passed: dict[str, Any] | None = None

    def will_pass(self, defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments as they are, for an env that takes `parameters` in each call."""
        self.defaults, values = defaults, combined(defaults, given)
        numbers = {
            k: x for k, x in values.items() if is_numeric(x) and has_floats([x, defaults.get(k)])
        }
        self.passed = numbers
        return values

    def usual(self) -> dict[str, Any]:
        """Return the keywords for the env's calls. It needs none to use its own values."""
        return {}

    def arguments(self, defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        return combined(defaults, given)

    def tell_progress(self, env: Any) -> None:
        """Do nothing, since an env's own values of progress stand outside training."""


@dataclass(frozen=True)
class Compiled:
    """The arguments that a kernel was compiled for."""

    defaults: Mapping[str, Any]
    given: Mapping[str, Any]
    free: tuple[str, ...]  # it reads these at run time

    def values(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return dotted(combined(self.defaults, given))

    def obstacles(self, given: Mapping[str, Any]) -> list[str]:
        """Return the names of the arguments whose values the kernel cannot be run with."""
        old, new = self.values(self.given), self.values(given)
        names = sorted({*old, *new})
        return [x for x in names if not (x in old and x in new and self._fits(x, old[x], new[x]))]

    def _fits(self, name: str, old: Any, new: Any) -> bool:
        if name in self.free and is_numeric(new) and _nesting(old) == _nesting(new):
            pairs = zip(leaves(old), leaves(new), strict=True)
            return all(x == y or abs(y) < 1e38 for x, y in pairs)
        return json.dumps(old) == json.dumps(new)
