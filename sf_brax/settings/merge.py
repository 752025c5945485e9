"""The merge applies named layers in order, and remembers which one each value came from."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from sf_brax.config.settings import OPTIONS, TYPED, Config, Values


class Layer(NamedTuple):
    origin: str  # completes "From ..."
    values: Values

    def without(self, names: Iterable[str]) -> "Layer":
        dropped = set(names)
        return Layer(self.origin, {k: x for k, x in self.values.items() if k not in dropped})


class Merged(NamedTuple):
    values: dict[str, Any]
    origins: dict[str, str]

    def derive(self, values: Values, origin: str = "the other settings") -> None:
        """Add the last layer. A typed flag stays typed when it is completed, as a path is."""
        for name, value in values.items():
            if value != self.values[name] and self.origins[name] != TYPED:
                self.origins[name] = origin
            self.values[name] = value


DEFAULTS = Layer("the defaults", {name: option.default for name, option in OPTIONS.items()})


def merge(layers: Iterable[Layer]) -> Merged:
    merged = Merged({}, {})
    for origin, values in layers:
        merged.values.update(values)
        for name in values:
            merged.origins.pop(name, None)  # so that a layer's names keep their order
            merged.origins[name] = origin
    return merged


def with_origins(text: str, config: Config) -> str:
    """Add to a message where the flags that it names were set, unless the user typed them."""
    flags: dict[str, list[str]] = {}
    for name in dict.fromkeys(re.findall(r"--(\w+)", text)):
        if (origin := config.origins.get(name, TYPED)) not in (TYPED, DEFAULTS.origin):
            flags.setdefault(origin, []).append(f"--{name}")
    return text + "".join(f" From {origin}: {', '.join(x)}." for origin, x in flags.items())
