"""An env's observation, an array or a dictionary of arrays, as one flat array."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from sf_brax.errors import UsageError

PRIVILEGED = "privileged_state"


def _parts(obs: Any) -> list[Any]:
    """The actor's entries in the order of their names, and then the critic's."""
    if not isinstance(obs, Mapping):
        return [obs]
    return [obs[name] for name in sorted(obs, key=lambda name: (name == PRIVILEGED, name))]


def flat(obs: Any) -> jax.Array:
    parts = [jnp.ravel(part).astype(jnp.float32) for part in _parts(obs)]
    return parts[0] if len(parts) == 1 else jnp.concatenate(parts)


def sizes(obs: Any, env: object) -> tuple[int, int]:
    """The flat size, and how much of it is the critic's alone. Shapes will do."""
    named = obs if isinstance(obs, Mapping) else {"": obs}
    for name, part in named.items():
        shape = getattr(part, "shape", None)
        if shape is None or len(shape) > 1 or not (name or shape):
            found = f"a {type(part).__name__}" if shape is None else f"of shape {shape}"
            what = f"its entry {name!r}" if name else "it"
            raise UsageError(
                f"{env}: the observation must be one flat array, or a dictionary of them, but "
                f"{what} is {found}."
            )
    total = sum(part.size for part in named.values())
    privileged = named[PRIVILEGED].size if PRIVILEGED in named else 0
    if total == privileged:
        raise UsageError(
            f"{env}: the actor observes nothing. It sees every entry but {PRIVILEGED!r}."
        )
    return total, privileged
