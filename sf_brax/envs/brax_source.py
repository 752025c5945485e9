"""Loads Brax's envs: quietly, and with their arguments checked."""

import contextlib
import inspect
import io
import os
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from sf_brax.config import playground
from sf_brax.config.env_spec import EnvSpec
from sf_brax.envs.old_clip import allow_old_clip
from sf_brax.envs.own import source as own_source
from sf_brax.envs.playground import source as playground_source
from sf_brax.errors import UsageError, suggestion


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Brax prints and warns about things that its users cannot change."""
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        yield


@contextlib.contextmanager
def _quiet_mujoco() -> Iterator[None]:
    """MuJoCo would print its notes on Brax's models, and leave a log in the working folder."""
    import mujoco

    previous = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda text: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(previous)


def _allow_mujoco_4() -> None:
    """Brax checks that all geoms have the same `solmix`. From MuJoCo 4 they do, and it is gone."""
    import mujoco
    import numpy as np

    if not hasattr(mujoco.MjModel, "geom_solmix"):  # read-only, so that no write to it is lost
        mujoco.MjModel.geom_solmix = property(lambda model: np.broadcast_to(1.0, model.ngeom))


def import_brax_envs() -> ModuleType:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # torch shares the GPU
    with quiet():
        from brax import envs, fluid

    allow_old_clip(fluid)
    _allow_mujoco_4()
    return envs  # type: ignore[no-any-return]


def load_env(spec: EnvSpec) -> Any:
    envs = import_brax_envs()
    if playground.is_env(spec.name):
        with quiet(), _quiet_mujoco():
            return playground_source.load(spec)
    if spec.is_own:
        with quiet(), _quiet_mujoco():
            return own_source.load(spec)
    defaults = {"n_frames": 1, "vel_damping": 0.0} | {
        name: parameter.default
        for name, parameter in inspect.signature(envs._envs[spec.name]).parameters.items()
        if name not in ("backend", "kwargs")
    }
    for name, value in spec.kwargs.items():
        if name not in defaults:
            raise UsageError(
                f"{spec.name} has no argument {name!r}.{suggestion(name, defaults)} "
                f"It takes {', '.join(sorted(defaults))}."
            )
        if not _resembles(value, defaults[name]) or (name == "n_frames" and not _is_count(value)):
            like = "a whole number from 1" if name == "n_frames" else f"like {defaults[name]!r}"
            raise UsageError(f"The argument {name} of {spec.name} must be {like}, not {value!r}.")
    kwargs = spec.kwargs
    damping = kwargs.pop("vel_damping", None)  # a field of the model, and no argument of Brax's
    with quiet(), _quiet_mujoco():
        env = envs.get_environment(spec.name, backend=spec.pipeline, **kwargs)
    if damping is not None:
        env.sys = env.sys.replace(vel_damping=float(damping))
    return env


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and value >= 1


def _resembles(value: Any, default: Any) -> bool:
    if isinstance(default, tuple):
        same_length = isinstance(value, list) and len(value) == len(default)
        return same_length and all(map(_resembles, value, default))
    if isinstance(default, int | float):
        return isinstance(value, int | float)
    return True
