"""Finds the few arrays of an `mjx.Data` that one step hands to the next."""

from collections.abc import Callable
from typing import Any

import jax
from jax.interpreters.partial_eval import dce_jaxpr

from sf_brax.physics.step import COUNTER

_ALWAYS = (".qpos", ".qvel", COUNTER)  # watched for blow-ups, drawn in videos, and summarised


def carried_arrays(step: Callable[[Any, Any], Any], state: Any, action: Any) -> frozenset[str]:
    """The paths in `state.data` on which any later step depends. Shapes will do as arguments."""
    traced, result = jax.make_jaxpr(step, return_shape=True)(state, action)
    inputs, outputs = _data_paths(state), _data_paths(result)
    carried: frozenset[str] = frozenset()
    needed = frozenset(_ALWAYS)
    while not needed <= carried:
        carried |= needed
        _, read = dce_jaxpr(traced.jaxpr, [path is None or path in carried for path in outputs])
        needed = frozenset(path for path, used in zip(inputs, read, strict=False) if path and used)
    return carried


def _data_paths(state: Any) -> list[str | None]:
    """For each leaf of a state, its path within `data`, or None if it lies elsewhere."""
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(state)]
    return [path.removeprefix(".data") if path.startswith(".data.") else None for path in paths]


def thin(data: Any, carried: frozenset[str]) -> Any:
    """`data` with None in place of every array that is not carried."""
    return jax.tree.map_with_path(
        lambda path, x: x if jax.tree_util.keystr(path) in carried else None, data
    )


def fill(thinned: Any, blank: Any) -> Any:
    """`blank`, with the arrays that `thinned` has."""
    kept = dict(jax.tree.leaves_with_path(thinned))
    return jax.tree.map_with_path(kept.get, blank)
