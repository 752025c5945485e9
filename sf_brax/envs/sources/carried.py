"""Tracing finds the few arrays of an `mjx.Data` that one step hands to the next."""

from collections.abc import Callable
from typing import Any

import jax
from jax.interpreters.partial_eval import dce_jaxpr
from mujoco import mjx

from sf_brax.physics.step import COUNTER

# Watched for blow-ups, drawn in videos, and summarised.
_ALWAYS = (".qpos", ".qvel", ".q", ".qd", COUNTER)
Paths = frozenset[str]


def _paths(tree: Any) -> list[str]:
    return [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(tree)]


def data_places(state: Any) -> list[str]:
    """Return the path of each `mjx.Data` in a state."""
    nodes = jax.tree.leaves_with_path(state, lambda node: isinstance(node, mjx.Data))
    return [jax.tree_util.keystr(path) for path, node in nodes if isinstance(node, mjx.Data)]


def data_arrays(state: Any) -> Paths:
    places = tuple(f"{place}." for place in data_places(state))
    return frozenset(path for path in _paths(state) if path.startswith(places))


def unread(step: Callable[[Any], tuple[Any, Any]], state: Any, candidates: Paths) -> Paths:
    """Return the candidates on which no later step depends. Shapes will do as a state.

    `step` gives the next state, and anything else that is read from this one.
    """
    traced, (result, others) = jax.make_jaxpr(step, return_shape=True)(state)
    inputs, outputs = _paths(state), _paths(result) + [""] * len(_paths(others))
    dropped = candidates - {place + name for place in data_places(state) for name in _ALWAYS}
    while True:
        _, used = dce_jaxpr(traced.jaxpr, [path not in dropped for path in outputs])
        if not (read := dropped & {x for x, is_used in zip(inputs, used, strict=True) if is_used}):
            return dropped
        dropped -= read


def thin(state: Any, dropped: Paths) -> Any:
    """Return `state` with None in place of these arrays."""
    return jax.tree.map_with_path(
        lambda path, x: None if jax.tree_util.keystr(path) in dropped else x, state
    )


def fill(thinned: Any, blank: Any) -> Any:
    """Return `blank`, with the arrays that `thinned` has."""
    kept = dict(jax.tree.leaves_with_path(thinned))
    return jax.tree.map_with_path(kept.get, blank)
