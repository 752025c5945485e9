"""A config in Playground's style, whose settings `--env_kwargs` override."""

import json
import math
from collections.abc import Mapping
from typing import Any

from sf_brax.envs.arguments import dotted, dotted_pairs, is_plain
from sf_brax.errors import UsageError, suggestion

_NOT_HERE = {
    "impl": "Use --pipeline=mjx or --pipeline=warp.",
    "action_repeat": "Use --action_repeat.",
    "vision": "Only state observations are supported.",
    "vision_config": "Only state observations are supported.",
}


def _fits(value: Any, default: Any, whole: bool) -> bool:
    if isinstance(default, bool | str):
        return isinstance(value, type(default))
    if isinstance(default, int | float):
        kinds = (int,) if whole and isinstance(default, int) else (int, float)
        return type(value) in kinds and math.isfinite(value)
    if isinstance(default, list):
        if not isinstance(value, list):
            return False
        if default and isinstance(default[0], str):  # a choice of names, such as gaits
            return bool(value) and all(isinstance(x, str) for x in value)
        pairs = zip(value, default, strict=False)
        return len(value) == len(default) and all(_fits(x, y, False) for x, y in pairs)
    return True


def _unknown(env: str, key: str, defaults: Mapping[str, Any]) -> UsageError:
    known = [name for name in defaults if name.partition(".")[0] not in _NOT_HERE]
    if members := [name for name in known if name.startswith(f"{key}.")]:
        return UsageError(f"{key} of {env} is a group. Set one of {', '.join(members)}.")
    group = key.rpartition(".")[0]
    while group and not any(name.startswith(f"{group}.") for name in known):
        group = group.rpartition(".")[0]
    prefix = f"{group}." if group else ""
    there = {name.removeprefix(prefix).split(".")[0] for name in known if name.startswith(prefix)}
    elsewhere = [name for name in known if name.endswith(f".{key.rpartition('.')[2]}")]
    hint = f" Did you mean {elsewhere[0]}?" if elsewhere else suggestion(key, known)
    return UsageError(
        f"{env} has no setting {key!r}.{hint} {group or 'It'} has {', '.join(sorted(there))}."
    )


def checked(env: str, kwargs: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the overrides by dotted name. `kwargs` may nest its keys, dot them, or both."""
    defaults, overrides = dotted(config), dict[str, Any]()
    for key, value in dotted_pairs(kwargs):
        if instead := _NOT_HERE.get(key.partition(".")[0]):
            raise UsageError(f"{key} cannot be set as an argument of {env}. {instead}")
        if value == {} and any(name.startswith(f"{key}.") for name in defaults):
            continue
        if key not in defaults:
            raise _unknown(env, key, defaults)
        if key in overrides:
            raise UsageError(f"The setting {key} of {env} is given twice.")
        # Some weights of rewards are written as whole numbers.
        if not _fits(value, default := defaults[key], whole="scales." not in key):
            raise UsageError(
                f"The setting {key} of {env} must be like {json.dumps(default)}, not "
                f"{json.dumps(value)}."
            )
        overrides[key] = float(value) if isinstance(default, float) else value
    control, physics = ((defaults | overrides).get(key) for key in ("ctrl_dt", "sim_dt"))
    if control is not None and physics is not None and not 0 < physics <= control:
        raise UsageError(
            f"{env} needs 0 < sim_dt <= ctrl_dt, but they are {physics} and {control}."
        )
    return overrides


def defaults_of(config: Any) -> dict[str, Any]:
    """Return a config's defaults by dotted name. A setting that follows another still does."""
    settings = dotted(config.to_dict(preserve_field_references=True))
    return {name: value for name, value in settings.items() if is_plain(value) and value != {}}


def ours(config: Any, impl: str, action_repeat: int) -> dict[str, Any]:
    """Return the settings that our flags decide."""
    decided = {"impl": impl, "action_repeat": action_repeat}
    return {key: value for key, value in decided.items() if key in config}


def apply(config: Any, changes: Mapping[str, Any]) -> None:
    with config.ignore_type():  # or a weight written as 8 could not become 0.5
        config.update_from_flattened_dict(changes)
