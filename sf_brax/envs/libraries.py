"""Brax and MuJoCo are imported quietly, with what their newest releases need to work together."""

import contextlib
import io
import os
import sys
import warnings
from collections.abc import Iterator
from types import ModuleType, SimpleNamespace
from typing import Any


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Silence Brax, which prints and warns about things that its users cannot change."""
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        yield


@contextlib.contextmanager
def quiet_mujoco() -> Iterator[None]:
    """Keep MuJoCo from printing notes on Brax's models, and leaving a log in the working folder."""
    import mujoco

    previous = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda text: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(previous)


def _allow_mujoco_4() -> None:
    """Restore `solmix`. Brax checks that all geoms share it. From MuJoCo 4 they do: it is gone."""
    import mujoco
    import numpy as np

    if not hasattr(mujoco.MjModel, "geom_solmix"):  # read-only, so that no write to it is lost
        mujoco.MjModel.geom_solmix = property(lambda model: np.broadcast_to(1.0, model.ngeom))


def do_without_warp() -> None:
    """Keep MJX, in this whole process, from importing Warp, which takes longer than JAX does."""
    sys.modules.setdefault("warp", None)  # type: ignore[arg-type]


def import_mjx() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # torch shares the GPU
    with quiet():
        import mujoco.mjx  # noqa: F401


def import_brax_envs() -> ModuleType:
    import_mjx()
    with quiet():
        from brax import envs, fluid

    allow_old_clip(fluid)
    _allow_mujoco_4()
    return envs  # type: ignore[no-any-return]


def allow_old_clip(module: ModuleType) -> None:
    """Brax's swimmer and two Playground envs call `clip(x, a_min=...)`, which JAX 0.10 dropped.

    This brings it back for one module, which knows `jax.numpy` as `jp`.
    """
    import jax.numpy as jnp

    def clip(x: Any, a_min: Any = None, a_max: Any = None, **named: Any) -> Any:
        return jnp.clip(x, named.get("min", a_min), named.get("max", a_max))

    vars(module)["jp"] = SimpleNamespace(**{**vars(jnp), "clip": clip})
