"""A state as 32-bit words, which can be stored and restored without knowing their meaning."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def fields(template: Any) -> dict[str, bool]:
    """Return the name of each word, and whether it is a float."""
    return {
        jax.tree_util.keystr(path).lstrip(".") + (f"[{i}]" if leaf.shape else ""): bool(
            leaf.dtype == jnp.float32
        )
        for path, leaf in jax.tree_util.tree_leaves_with_path(template)
        for i in range(math.prod(leaf.shape))
    }


def pack(state: Any) -> jax.Array:
    def words(x: jax.Array) -> jax.Array:
        if x.dtype in (jnp.float32, jnp.uint32):
            return jax.lax.bitcast_convert_type(x, jnp.int32).ravel()
        return x.astype(jnp.int32).ravel()

    return jnp.concatenate([words(leaf) for leaf in jax.tree.leaves(state)])


def unpack(words: jax.Array, template: Any) -> Any:
    def value(part: jax.Array, like: Any) -> jax.Array:
        if like.dtype in (jnp.float32, jnp.uint32):
            return jax.lax.bitcast_convert_type(part, like.dtype).reshape(like.shape)
        return part.astype(like.dtype).reshape(like.shape)

    leaves, tree = jax.tree.flatten(template)
    parts = jnp.split(words, np.cumsum([math.prod(leaf.shape) for leaf in leaves])[:-1])
    return jax.tree.unflatten(tree, map(value, parts, leaves))
