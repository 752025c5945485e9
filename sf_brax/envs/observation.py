"""A JAX env's observation as one flat array.

It is one array, or a dictionary of groups. A group is one array, or a dictionary of entries.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from sf_brax.envs import groups
from sf_brax.envs.shape import Observed
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError


def _groups(obs: Any) -> Mapping[str, Any]:
    return obs if isinstance(obs, Mapping) else {groups.STATE: obs}


def _entries(group: Any) -> Mapping[str, Any]:
    return group if isinstance(group, Mapping) else {"": group}


def entry(obs: Any, which: Observed) -> Any:
    return _entries(_groups(obs)[which.group])[which.name]


def flat(obs: Any, observed: tuple[Observed, ...]) -> jax.Array:
    parts = [jnp.ravel(entry(obs, which)).astype(jnp.float32) for which in observed]
    return parts[0] if len(parts) == 1 else jnp.concatenate(parts)


def _described(obs: Any, group: str, spec: EnvSpec) -> Iterator[Observed]:
    """Yield a group's entries in the order of their keys, as JAX keeps a dictionary."""
    for name, part in sorted(_entries(_groups(obs)[group]).items()):
        entry, shape = Observed(group, name, 0), getattr(part, "shape", None)
        is_whole = not isinstance(obs, Mapping)
        if shape is None or len(shape) > 1 or (is_whole and not shape):
            found = f"a {type(part).__name__}" if shape is None else f"of shape {shape}"
            what = "it" if is_whole else f"its entry {str(entry)!r}"
            raise UsageError(
                f"{spec}: the observation must be one flat array, or a dictionary of them, but "
                f"{what} is {found}."
            )
        yield entry._replace(size=part.size)


def described(obs: Any, spec: EnvSpec) -> tuple[list[Observed], list[Observed]]:
    """Return the actor's entries, and those that the critic reads instead. Shapes will do."""
    actor, critic = (
        [entry for group in names for entry in _described(obs, group, spec)]
        for names in groups.readers(spec, sorted(_groups(obs)))
    )
    if not sum(entry.size for entry in actor):
        raise UsageError(
            f"{spec}: the actor observes nothing. It sees every entry but {groups.PRIVILEGED!r}, "
            "or those that --actor_obs names."
        )
    return actor, critic
