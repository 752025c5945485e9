"""An env keeps its curriculum state, such as a level of difficulty, from episode to episode."""

import re
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from sf_brax.envs.shape import CurriculumWord
from sf_brax.errors import UsageError

Lasting = dict[str, jax.Array]


def initial(env: Any, name: str) -> Lasting:
    """Return the first curriculum state, which is empty unless the env declares `lasting`."""
    declared = getattr(env, "lasting", {})
    if not isinstance(declared, Mapping) or not all(isinstance(key, str) for key in declared):
        raise UsageError(f"{name}.lasting must be a dict such as {{'level': 0}}, not {declared!r}.")
    if declared and not callable(getattr(env, "after_episode", None)):
        raise UsageError(f"{name} has `lasting`, and needs a method after_episode(state, lasting).")
    try:
        return {key: jnp.asarray(x, jnp.asarray(x).dtype) for key, x in declared.items()}
    except (TypeError, ValueError):
        raise UsageError(f"{name}.lasting may hold only numbers and arrays: {declared}.") from None


def words_among(fields: Mapping[str, bool]) -> tuple[CurriculumWord, ...]:
    """Pick the curriculum state from an agent's words, given by name with whether each is float."""
    return tuple(
        CurriculumWord(name, match[1] + match[2], is_float)
        for name, is_float in fields.items()
        if (match := re.fullmatch(r"""lasting\[['"](.*)['"]\](.*)""", name))
    )


def conformed(new: Any, old: Lasting, name: str) -> Lasting:
    """Return what `after_episode` returned, in the types that were declared."""
    if not isinstance(new, Mapping) or new.keys() != old.keys():
        found = f"the keys {list(new)}" if isinstance(new, Mapping) else f"a {type(new).__name__}"
        raise UsageError(f"{name}.after_episode() must return a dict of {list(old)}, not {found}.")
    for key, before in old.items():
        after = jnp.asarray(new[key])
        if after.shape != before.shape:
            raise UsageError(
                f"{name}.after_episode() gives {key!r} the shape {after.shape}, and `lasting` has "
                f"{before.shape}."
            )
        if after.dtype == jnp.float32 != before.dtype:
            raise UsageError(
                f"{name}.after_episode() makes {key!r} a float, and `lasting` has it as "
                f"{before.dtype}. Start it at a float, such as 0.0, or use .astype(int)."
            )
    return {key: jnp.asarray(new[key], before.dtype) for key, before in old.items()}
