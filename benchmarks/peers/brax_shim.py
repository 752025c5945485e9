"""Brax 0.14.2 calls `jax.device_put_replicated`, which JAX 0.10 removed. This puts it back."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def _replicate(tree: Any, devices: Sequence[Any]) -> Any:
    mesh = jax.sharding.Mesh(np.array(devices), ("device",))
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("device"))
    return jax.tree.map(lambda x: jax.device_put(jnp.stack([x] * len(devices)), sharding), tree)


def apply() -> None:
    if not hasattr(jax, "device_put_replicated"):
        jax.device_put_replicated = _replicate
