"""Brax's swimmer and two of Playground's envs call `clip(x, a_min=...)`, which JAX 0.10 dropped."""

from types import ModuleType, SimpleNamespace
from typing import Any


def allow_old_clip(module: ModuleType) -> None:
    """For this module alone, which knows `jax.numpy` as `jp`."""
    import jax.numpy as jnp

    def clip(x: Any, a_min: Any = None, a_max: Any = None, **named: Any) -> Any:
        return jnp.clip(x, named.get("min", a_min), named.get("max", a_max))

    vars(module)["jp"] = SimpleNamespace(**{**vars(jnp), "clip": clip})
