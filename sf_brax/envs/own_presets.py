"""A user's env brings a preset and a task. The cache keeps them until its files change."""

import contextlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sf_brax.config import reference
from sf_brax.config.env_settings import OWN_PIPELINE
from sf_brax.config.settings import OPTIONS
from sf_brax.config.task_record import TaskRecord, scene_digest
from sf_brax.envs import watched_files
from sf_brax.envs.arguments import dotted
from sf_brax.envs.libraries import quiet
from sf_brax.envs.registry import source_of
from sf_brax.envs.source import Brought
from sf_brax.envs.spec import EnvSpec
from sf_brax.envs.specify import checked
from sf_brax.errors import UsageError, suggestion
from sf_brax.files import write_atomically
from sf_brax.kernel.cache import cache_folder, digest
from sf_brax.kernel.sources import digests
from sf_brax.tasks.records import shapes_scene

_KIND, _RANDOMISER = "preset", "domain_randomizer"
_SHAPING = ("control.", "commands.forward")  # the step, and a speed that chooses a preset
_ALLOWED = {name for name, option in OPTIONS.items() if option.is_safe_from_hub} | {_RANDOMISER}
_ALLOWED -= {"preset", "pipeline"}


def preset_spec(
    name: str, kwargs_json: str, folder: str, earlier: TaskRecord | None = None
) -> EnvSpec:
    """Return the spec that alone decides what an env brings. `earlier` is a resumed run's task."""
    return checked(EnvSpec(name, OWN_PIPELINE, 1, kwargs_json, folder=folder, task=earlier))


def _checked(spec: EnvSpec, values: Mapping[str, Any]) -> dict[str, Any]:
    whose = f"The preset of {spec.short_name}"
    for name in map(str, values.keys() - _ALLOWED):
        if name in OPTIONS:
            raise UsageError(f"{whose} may say how to learn, and not {name}. Pass --{name}.")
        raise UsageError(f"{whose} has an unknown setting {name!r}.{suggestion(name, _ALLOWED)}")
    try:
        preset = {name: OPTIONS[name].parse(value) for name, value in values.items()}
    except UsageError as error:
        raise UsageError(f"{whose}: {error}") from None
    if preset.get(_RANDOMISER):  # a file is named from the env's own
        with contextlib.chdir(os.path.dirname(watched_files.entry_file(spec) or "") or "."):
            preset[_RANDOMISER] = reference.anchored(f"--{_RANDOMISER}", preset[_RANDOMISER])
    return preset


def _structure(spec: EnvSpec) -> str:
    """Digest what a task's robot and preset follow: the numbers that shape them, and our rules."""
    kwargs = dotted(spec.kwargs).items()
    numbers = {k: x for k, x in kwargs if shapes_scene(k) or k.startswith(_SHAPING)}
    earlier = spec.task and (spec.task.has_first_rules, spec.task.settings)
    return digest(numbers, earlier, sorted(digests([Path(__file__)]).items()))


def _scene_path(name: str) -> Path:
    return cache_folder() / f"robot-{name}.npz"


def cached(spec: EnvSpec) -> Brought | None:
    """Return what the env brings, if the cache has it. This runs none of the user's code."""
    try:
        stored = json.loads(watched_files.note_path(spec, _KIND).read_bytes())
        is_current = dict(watched_files.fingerprint(stored["files"])) == stored["files"]
        is_current &= stored["structure"] == _structure(spec)
        if task := stored["task"]:
            task = TaskRecord.from_plain(task, _scene_path(task["digest"]).read_bytes())
            task = task.with_changes(kwargs=dotted(spec.kwargs), inferred=stored["inferred"])
            task = task.with_changes(stated=stored["stated"])
            is_current &= scene_digest(task.scene) == task.digest
        preset, on_gpu = (_checked(spec, stored[name]) for name in ("preset", "gpu_preset"))
        brought = Brought(preset, task, tuple(stored["tables"]), on_gpu)
        return brought if is_current else None
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return None


def _inferred(task: TaskRecord) -> dict[str, Any]:
    from sf_brax.robots import resolved, stored  # they import JAX, which the supervisor must not

    if not task.scene:
        return dict(task.inferred)
    robot, chosen = stored.from_bytes(task.scene)[0], stored.assets_of(task.scene).get("settings")
    return {**resolved.resolved_settings(robot), **(chosen or {}), **task.inferred}


def read(spec: EnvSpec, may_cache: bool = True) -> Brought:
    """Import the env's module and read a task's robot, without building the env."""
    source_of(spec.name).import_libraries()  # what that reads is not the env's
    with watched_files.watching(spec) as watch, quiet():
        values, task, tables, for_gpu = source_of(spec.name).brought(spec)
        preset, on_gpu = _checked(spec, values), _checked(spec, for_gpu)
    files = dict(watched_files.fingerprint(watch.files))
    if task:  # files that are gone stay listed, since the task still rests on them
        gone = {k: x for k, x in (spec.task or task).files.items() if not os.path.exists(k)}
        task = task.with_changes(files=gone | files, inferred=_inferred(task))
    stored: dict[str, Any] = {"files": files, "preset": preset, "tables": tables}
    stored |= {"task": task and task.as_plain(), "gpu_preset": on_gpu}
    stored |= {"stated": task.stated, "inferred": task.inferred} if task else {}
    is_whole = watch.files and not watch.edited and not (task and len(task.files) > len(files))
    if may_cache and is_whole:
        with contextlib.suppress(OSError):
            (path := watched_files.note_path(spec, _KIND)).parent.mkdir(parents=True, exist_ok=True)
            if task:
                write_atomically(_scene_path(task.digest), task.scene)
            write_atomically(path, json.dumps(stored | {"structure": _structure(spec)}).encode())
    return Brought(preset, task, tables, on_gpu)


def cached_or_read(spec: EnvSpec) -> Brought:
    return cached(spec) or read(spec)
