"""A survey finds what can be drawn of an env. It is cached, as loading an env takes seconds."""

import contextlib
import functools
import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sf_brax.envs import watched_files
from sf_brax.envs.kernel_cache import kernel_key
from sf_brax.envs.libraries import quiet
from sf_brax.envs.registry import source_of
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError
from sf_brax.kernel import cache
from sf_brax.kernel.sources import digests
from sf_brax.kernel.target import host_cpu
from sf_brax.tools.viewing.parts import rotated
from sf_brax.tools.viewing.scene import Extras, kinematics
from sf_brax.tools.viewing.view import BRAX_VIEWS

JOINTS = ("data.qpos", "pipeline_state.qpos", "pipeline_state.q")
LINKS = ("pipeline_state.x_i.pos", "pipeline_state.x_i.rot")
_MOCAP = ("mocap_pos", "mocap_quat")
_FREE = 0
_KEY = np.zeros(2, np.uint32)


class NothingToDraw(UsageError):
    def __init__(self, spec: EnvSpec, cause: str) -> None:
        super().__init__(f"There is nothing to draw for {spec}: {cause}.")


class Survey(NamedTuple):
    model: Any  # MuJoCo's
    step_seconds: float
    extras: Extras
    at_start: Mapping[str, Any]  # the state's arrays that place the bodies, by path, after a reset


def _lookup(owner: Any, path: str) -> Any:
    return functools.reduce(lambda x, name: getattr(x, name, None), path.split("."), owner)


def _start_of_braxs(spec: EnvSpec, env: Any, model: Any) -> dict[str, Any]:
    """Their models say it, which spares a compilation."""
    rest = np.array(env.sys.init_q, float)
    if spec.pipeline in ("generalized", "mjx"):
        return dict.fromkeys(JOINTS[1:], rest)
    origins, turns = (x[0, 1:] for x in kinematics(model, {"qpos": rest[None]})[:2])
    return dict(zip(LINKS, (origins + rotated(turns, model.body_ipos[1:]), turns), strict=True))


def _paths(spec: EnvSpec, state: Any) -> list[str]:
    mocap = [f"{owner}.{name}" for owner in ("data", "pipeline_state") for name in _MOCAP]
    mocap = [path for path in mocap if np.size(_lookup(state, path)) > 1]
    for paths in (LINKS, JOINTS):
        if found := [path for path in paths if _lookup(state, path) is not None]:
            return found + mocap
    raise NothingToDraw(spec, "its state has no `pipeline_state` of Brax's, or `data` of MJX's")


def surveyed(spec: EnvSpec, env: Any, with_info: bool) -> tuple[Survey, Any]:
    """Return the survey, and if asked for, the state's `info` after a reset."""
    import jax

    from sf_brax.envs.engines.xla_options import QUICK_TO_COMPILE, lower

    model = _lookup(env, "sys.mj_model") or getattr(env, "mj_model", None)
    if model is None or not model.njnt:
        raise NothingToDraw(spec, "it has no MuJoCo model with joints, as `sys` or `mj_model`")
    seconds = float(getattr(env, "dt", model.opt.timestep)) * spec.action_repeat
    if spec.name in BRAX_VIEWS:
        return Survey(model, seconds, Extras(), _start_of_braxs(spec, env, model)), None
    reset = jax.jit(env.reset)  # so that it is traced once
    with quiet():
        state = jax.eval_shape(reset, _KEY)
    command = getattr(state, "info", {}).get("command", ())
    has_arrow = np.shape(command) == (3,) and int(model.jnt_type[0]) == _FREE
    has_arrow &= _lookup(state, JOINTS[0]) is not None and getattr(env, "follows_velocity", True)
    paths = _paths(spec, state)

    def start(key: jax.Array) -> tuple[list[Any], Any]:
        first = reset(key)
        return [_lookup(first, path) for path in paths], first.info if with_info else None

    with quiet():
        arrays, info = jax.device_get(lower(start, _KEY).compile(dict(QUICK_TO_COMPILE))(_KEY))
    return Survey(model, seconds, Extras(has_arrow), dict(zip(paths, arrays, strict=True))), info


def _path(spec: EnvSpec) -> Path:
    """The name changes with all that the env's kernel depends on, and with the env's numbers."""
    files = watched_files.fingerprint(watched_files.last_read(spec))
    ours = sorted(digests([Path(__file__).with_name("env_scene.py")]).items())
    name = cache.digest(spec, kernel_key(spec, host_cpu()).build(), files, ours)
    return cache.cache_folder() / f"scene-{name}.npz"


def cached(spec: EnvSpec) -> Survey | None:
    from sf_brax.physics.c_stage import model_from

    damage = OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile
    with contextlib.suppress(*damage), _path(spec).open("rb") as file, np.load(file) as stored:
        seconds, arrow, objects, paths = json.loads(stored["about"].item())
        extras, model = Extras(arrow, objects=tuple(objects)), stored["model"].tobytes()
        return Survey(model_from(model), seconds, extras, {x: stored[x] for x in paths})
    return None


def keep(spec: EnvSpec, survey: Survey) -> None:
    """Until a user's env has been prepared, nobody knows which files it rests on."""
    from sf_brax.physics.c_stage import model_bytes

    is_stored = source_of(spec.name).placeless(spec) != spec  # a task that its record holds whole
    if watched_files.reads_users_files(spec) and not (is_stored or watched_files.last_read(spec)):
        return
    extras, model = survey.extras, np.frombuffer(model_bytes(survey.model), np.uint8)
    about = json.dumps([survey.step_seconds, extras.arrow, extras.objects, [*survey.at_start]])
    np.savez(file := io.BytesIO(), about=about, model=model, **survey.at_start)
    cache.write(_path(spec), file.getvalue())
