"""JAX's default random generator, bit for bit. A key is an array whose last axis has two words.

The cipher is Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, "Parallel random
numbers: as easy as 1, 2, 3", 2011), applied to each element's number.
"""

import math
from typing import Any

import jax
import numpy as np

from sf_brax.kernel.arrays import Array
from sf_brax.kernel.graph import Graph, Node, Unsupported
from sf_brax.kernel.scalar_rules import Rule

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA


def _encrypt(key: Array, counter: Node | int) -> tuple[Node, Node]:
    words = (key[0], key[1], key[0] ^ key[1] ^ _KEY_PARITY)
    x, y = words[0], words[1] + counter
    for group in range(5):
        for rotation in _ROTATIONS[group % 2]:
            x = x + y
            y = (y.call("shl", rotation) | y.call("shr", 32 - rotation)) ^ x
        x, y = x + words[(group + 1) % 3], y + words[(group + 2) % 3] + (group + 1)
    return x, y


def _streams(keys: Array, shape: tuple[int, ...]) -> list[tuple[Node, Node]]:
    if not jax.config.jax_threefry_partitionable:  # type: ignore[attr-defined]
        raise Unsupported("the JAX option jax_threefry_partitionable is turned off")
    return [_encrypt(key, i) for key in keys.reshape(-1, 2) for i in range(math.prod(shape))]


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
    pairs = _streams(keys, eqn.params["shape"])
    words = [(x, y) if len(eqn.outvars) == 2 else (x ^ y,) for x, y in pairs]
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
