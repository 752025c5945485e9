"""A Gymnasium env is made here, and tried out before any training depends on it."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from sf_brax.config import reference
from sf_brax.config.env_settings import OWN_TIME_LIMIT
from sf_brax.envs.sources.gymnasium.spaces import Spaces
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError, suggestion

Env = gymnasium.Env[Any, Any]
_TRIAL_STEPS = 8
_RESULTS = {"reset": ("obs", "info"), "step": ("obs", "reward", "terminated", "truncated", "info")}


@contextlib.contextmanager
def explaining(what: str) -> Iterator[None]:
    """Turn an error in the env's own code into a `UsageError`."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{what} failed with {reference.described(error)}.") from error


def _parts(spec: EnvSpec) -> tuple[str, str]:
    """Split a checked `gymnasium:[module:]ID` into the module or file, or "", and the ID."""
    place, _, name = spec.name.partition(":")[2].rpartition(":")
    return place, name


def registered(spec: EnvSpec) -> str:
    """Return the env's ID, once its module, if it names one, has been imported."""
    place, name = _parts(spec)
    if place.endswith(".py"):
        place = os.path.abspath(os.path.expanduser(place))
    if place:
        reference.import_place("--env", place)
    known = gymnasium.registry
    if name not in known and not any(other.rpartition("-v")[0] == name for other in known):
        versions = [k for k in known if k.rpartition("-v")[0] == name.rpartition("-v")[0] != ""]
        hint = suggestion(name, versions[-1:] or known) or (
            f" Importing {place} does not register it."
            if place
            else f" If a module registers it, name that too: gymnasium:MODULE:{name}."
        )
        raise UsageError(f"Gymnasium has no env {name!r}.{hint}")
    return name


def make(spec: EnvSpec, episode_length: int = OWN_TIME_LIMIT, **more: Any) -> Env:
    """Make one env. `more` are arguments beside the user's."""
    arguments = {"disable_env_checker": True, **spec.kwargs, **more}
    if episode_length != OWN_TIME_LIMIT:
        arguments["max_episode_steps"] = episode_length
    is_users = bool(_parts(spec)[0])
    with (
        reference.working_in(spec.folder) if is_users else contextlib.nullcontext(),
        explaining(f"Making {spec}"),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")  # each would be repeated for every agent
        return gymnasium.make(registered(spec), **arguments)


def spaces_of(spec: EnvSpec, env: Env) -> Spaces:
    with explaining(f"Reading the spaces of {spec}"):
        return Spaces(spec, env.observation_space, env.action_space)


def _check(spec: EnvSpec, method: str, result: Any, spaces: Spaces) -> None:
    names, what = _RESULTS[method], f"{spec}: {method}()"
    if not isinstance(result, tuple) or len(result) != len(names):
        raise UsageError(
            f"{what} must return ({', '.join(names)}), as in Gymnasium 0.26 and later."
        )
    try:
        flat = np.asarray(spaces.flat(result[0]), np.float32)
    except (ValueError, TypeError, KeyError, IndexError):
        flat = np.zeros(0, np.float32)
    if flat.size != spaces.shape.obs_size:
        found = f"of shape {result[0].shape}" if hasattr(result[0], "shape") else repr(result[0])
        raise UsageError(
            f"{what} gives an observation {found:.200}, which does not fit its observation space, "
            f"{spaces.observation}."
        )
    if method == "reset" and not np.isfinite(flat).all():
        raise UsageError(f"{what} gives an observation that is not finite: {flat}.")
    for name, value in zip(names[1:-1], result[1:-1], strict=True):
        if np.size(value) != 1 or np.asarray(value).dtype.kind not in "biuf":
            raise UsageError(f"{what} must give one number as {name}, not {value!r:.200}.")


def examined(spec: EnvSpec) -> Spaces:
    """Return the env's spaces, once a few steps have shown that it keeps to them."""
    if spec.kwargs.get("render_mode") is not None:
        raise UsageError("Leave render_mode out. To watch, use sf_brax.enjoy --save_video.")
    with contextlib.closing(make(spec)) as env:
        spaces, random = spaces_of(spec, env), np.random.default_rng(0)
        with explaining(f"{spec}: reset()"):
            _check(spec, "reset", env.reset(seed=0), spaces)
        for action in spaces.actions(random.normal(size=(_TRIAL_STEPS, spaces.shape.action_size))):
            with explaining(f"{spec}: step()"):
                _check(spec, "step", result := env.step(action), spaces)
            if result[2] or result[3]:
                break
    return spaces
