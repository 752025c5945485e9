"""A downloaded `config.json` may say how to learn, and never where."""

import json
import os
from collections.abc import Mapping
from typing import Any

from sf_brax.config.foreign import FIXED
from sf_brax.config.settings import OPTIONS
from sf_brax.envs import names as env_names
from sf_brax.envs.names import check_env_name
from sf_brax.errors import UsageError
from sf_brax.runs.formats import OWN_KEY
from sf_brax.settings.merge import merge
from sf_brax.settings.presets import env_layers


def _is_numbers(value: Any) -> bool:
    return all(isinstance(x, int | float) for x in (value if isinstance(value, list) else [value]))


def _env(theirs: str, typed: Mapping[str, Any]) -> dict[str, Any]:
    """Code is only ever named by the user."""
    check_env_name(theirs)
    env = typed.get("env", theirs)
    if not env_names.may_be_same(theirs, env):
        raise UsageError(f"It was trained with --env={theirs}, not {env}.")
    if not env_names.names_code(env):
        return {"env": env}
    if "env" not in typed:
        raise UsageError(
            f"Its env is code, {theirs!r}, and a download never chooses code to run. Get that code "
            "from a source that you trust, and name your copy with --env."
        )
    folder = os.path.abspath(os.path.expanduser(typed.get("env_folder") or "."))
    return {"env": env_names.anchored(env), "env_folder": folder}


def _arguments(theirs: Any, typed: Mapping[str, Any]) -> Any:
    if isinstance(theirs, dict) and all(map(_is_numbers, theirs.values())):
        return theirs
    if "env_kwargs" not in typed:
        raise UsageError(
            f"Its env_kwargs are {json.dumps(theirs):.300}, and may hold only numbers, booleans "
            "and lists of them. To use others, type them as --env_kwargs."
        )
    return json.loads(typed["env_kwargs"])


def safe_config(data: bytes, typed: Mapping[str, Any]) -> dict[str, Any]:
    """`typed` is the user's flags, which stand in for what may not be taken from a download."""
    try:
        stored = json.loads(data)
    except (ValueError, RecursionError):
        stored = None
    if not isinstance(stored, dict) or not isinstance(stored.get("env"), str):
        raise UsageError("Its config is not a JSON object with an env.")
    env = _env(stored["env"], typed)
    env["env_kwargs"] = _arguments(stored.get("env_kwargs", {}), typed)
    names = {name for name, option in OPTIONS.items() if option.is_safe_from_hub}
    kept = {k: v for k, v in stored.items() if k in {*names, *FIXED, f"{OWN_KEY}_version"}}
    kept |= env
    preset = merge(env_layers(env["env"], str(kept.get("pipeline")))).values
    kept = {name: value for name, value in preset.items() if name in stored} | kept  # for the rest
    given = stored["cli_args"] if isinstance(stored.get("cli_args"), dict) else {}
    return kept | {"cli_args": {name: kept[name] for name in kept if name in given}}
