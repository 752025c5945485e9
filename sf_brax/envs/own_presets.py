"""The settings that a user's env brings. They are kept in the cache until its files change."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from sf_brax.config import reference
from sf_brax.config.env_settings import OWN_PIPELINE
from sf_brax.config.settings import OPTIONS
from sf_brax.envs import watched_files
from sf_brax.envs.arguments import dotted
from sf_brax.envs.libraries import import_brax_envs, quiet
from sf_brax.envs.source import Preset
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError, suggestion
from sf_brax.files import write_atomically
from sf_brax.kernel.cache import digest
from sf_brax.kernel.sources import digests
from sf_brax.robots.settings import GROUP

_KIND, _RANDOMISER = "preset", "domain_randomizer"
_ALLOWED = {name for name, option in OPTIONS.items() if option.is_safe_from_hub} | {_RANDOMISER}
_ALLOWED -= {"preset", "pipeline"}


def preset_spec(name: str, kwargs_json: str, folder: str) -> EnvSpec:
    """All that an env's own preset can depend on."""
    return EnvSpec(name, OWN_PIPELINE, kwargs_json=kwargs_json, folder=folder)


def _checked(spec: EnvSpec, values: dict[str, Any]) -> Preset:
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
    """A task's preset follows its robot, and so the numbers that shape that, and our own rules."""
    of_robot = {k: x for k, x in dotted(spec.kwargs).items() if k.startswith(GROUP)}
    return digest(of_robot, sorted(digests([Path(__file__)]).items()))


def cached(spec: EnvSpec) -> Preset | None:
    """It runs none of the user's code."""
    try:
        stored = json.loads(watched_files.note_path(spec, _KIND).read_bytes())
        is_current = dict(watched_files.fingerprint(stored["files"])) == stored["files"]
        is_current &= stored["structure"] == _structure(spec)
        return _checked(spec, stored["preset"]) if is_current else None
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return None


def read(spec: EnvSpec) -> Preset:
    """It imports the env's module, and builds nothing."""
    import_brax_envs()  # what that reads is not the env's
    with watched_files.watching(spec) as watch, quiet():
        preset = _checked(spec, spec.source.own_preset(spec))
    stored: dict[str, Any] = {
        "files": dict(watched_files.fingerprint(watch.files)),
        "preset": preset,
    }
    stored["structure"] = _structure(spec)
    if watch.files and not watch.edited:
        with contextlib.suppress(OSError):
            (path := watched_files.note_path(spec, _KIND)).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, json.dumps(stored).encode())
    return preset
