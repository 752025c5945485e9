"""JAX's default random generator, bit for bit. A key is an array whose last axis has two words.

The cipher of `threefry.py` is applied to each element's number.
"""

import math
from typing import Any

import jax
import numpy as np

from sf_brax.kernel.arrays import Array
from sf_brax.kernel.graph import Graph, Node, Unsupported
from sf_brax.kernel.scalar_rules import Rule

_WORDS = "cipher_high", "cipher_low"


def _encrypt(key: Array, counter: Node | int, ops: tuple[str, ...] = _WORDS) -> list[Node]:
    return [key[0].call(op, key[1], counter) for op in ops]


def _streams(keys: Array, shape: Any, ops: tuple[str, ...] = _WORDS) -> list[list[Node]]:
    if not jax.config.jax_threefry_partitionable:  # type: ignore[attr-defined]
        raise Unsupported("the JAX option jax_threefry_partitionable is turned off")
    return [_encrypt(key, i, ops) for key in keys.reshape(-1, 2) for i in range(math.prod(shape))]


def _wrap(graph: Graph, eqn: Any, words: Array) -> Array:
    if eqn.params["impl"].name != "threefry2x32":
        raise Unsupported(f"it uses the random generator '{eqn.params['impl'].name}'")
    return words


def _seed(graph: Graph, eqn: Any, seeds: Array) -> Array:
    """A key is its seed's high word and its low one, and a seed here has only the low one."""
    high = np.full(seeds.shape, graph.const(0, "i"), object)
    return _wrap(graph, eqn, np.stack([high, seeds], -1))


def _split(graph: Graph, eqn: Any, keys: Array) -> Array:
    pairs = _streams(keys, eqn.params["shape"])
    return np.array(pairs, object).reshape(*eqn.outvars[0].aval.shape, 2)


def _bits(graph: Graph, eqn: Any, keys: Array) -> Array | list[Array]:
    """One stream mixes the cipher's two words. JAX 0.12 can also ask for each as a stream."""
    if eqn.params["bit_width"] != 32:
        raise Unsupported(f"it draws {eqn.params['bit_width']}-bit random numbers")
    if len(eqn.outvars) > 2:
        raise Unsupported(f"it draws {len(eqn.outvars)} streams of random numbers at once")
    ops = _WORDS if len(eqn.outvars) == 2 else ("cipher_mixed",)
    words = _streams(keys, eqn.params["shape"], ops)
    shape = eqn.outvars[0].aval.shape
    arrays = [
        np.array([word[k] for word in words], object).reshape(shape)
        for k in range(len(eqn.outvars))
    ]
    return arrays if eqn.primitive.multiple_results else arrays[0]


def _fold_in(graph: Graph, eqn: Any, keys: Array, data: Array) -> Array:
    shape = eqn.outvars[0].aval.shape
    keys, data = np.broadcast_to(keys, (*shape, 2)), np.broadcast_to(data, shape)
    return np.array([_encrypt(keys[i], data.item(i)) for i in np.ndindex(shape)]).reshape(*shape, 2)


RULES: dict[str, Rule] = {
    "random_seed": _seed,
    "random_wrap": _wrap,
    "random_unwrap": lambda graph, eqn, keys: keys,
    "random_split": _split,
    "random_bits": _bits,
    "random_fold_in": _fold_in,
}
