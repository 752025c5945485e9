"""This module decides where JAX computes an env's physics, and how precisely."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax

from sf_brax.errors import UsageError


def cpu() -> Any:
    platforms = jax.config.values["jax_platforms"]
    if platforms and "cpu" not in platforms.split(","):
        raise UsageError(
            f"JAX_PLATFORMS={platforms} leaves out the CPU, which envs are loaded and checked on. "
            f"Set it to {platforms},cpu."
        )
    return jax.devices("cpu")[0]


def gpu(index: int) -> Any:
    """Return JAX's GPU of that index, or `None` if JAX has no CUDA support."""
    return jax.devices()[index] if jax.default_backend() == "gpu" else None


@contextlib.contextmanager
def physics_on(device: Any) -> Iterator[None]:
    """Load and trace an env inside. The rest of the program's JAX is left as it is.

    On a GPU, JAX would multiply matrices in TF32, with three digits, which is too few for MJX.
    """
    precision = jax.config.values["jax_default_matmul_precision"] or "highest"
    with jax.default_device(device), jax.default_matmul_precision(precision):
        yield
