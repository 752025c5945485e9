"""The part of a downloaded `config.json` that may be used: how to learn, and never where."""

import json
from typing import Any

from sf_brax.config.env_spec import check_env_name
from sf_brax.config.foreign import FIXED
from sf_brax.config.option import Option, options_of
from sf_brax.config.settings import GROUPS, OPTIONS
from sf_brax.errors import UsageError
from sf_brax.runs.formats import OWN_KEY

_GROUPS = ("env", "batch", "returns", "loss", "optimiser", "model", "population")
_OTHERS = (
    *("preset", "seed", "train_for_env_steps"),
    *("num_workers", "async_rl", "num_batches_to_accumulate", "max_policy_lag"),  # shape batches
    *("save_best_metric", "save_best_after", "stats_avg", "eval_every_steps", "eval_agents"),
)


def _names_nothing(option: Option) -> bool:
    """Free text could be a path, a module or an address. That rules out future settings too."""
    return option.scalar_type is not str or bool(option.choices)


def _is_numbers(value: Any) -> bool:
    return all(isinstance(x, int | float) for x in (value if isinstance(value, list) else [value]))


def safe_config(data: bytes) -> dict[str, Any]:
    try:
        stored = json.loads(data)
    except (ValueError, RecursionError):
        stored = None
    if not isinstance(stored, dict) or not isinstance(stored.get("env"), str):
        raise UsageError("Its config is not a JSON object with an env.")
    check_env_name(stored["env"])
    arguments = stored.get("env_kwargs", {})
    if not isinstance(arguments, dict) or not all(map(_is_numbers, arguments.values())):
        raise UsageError("Its env_kwargs may hold only numbers, booleans and lists of them.")
    names = {*_OTHERS, *(name for group in _GROUPS for name in options_of(GROUPS[group]))}
    names = {name for name in names if _names_nothing(OPTIONS[name])} | {"env", "env_kwargs"}
    kept = {k: v for k, v in stored.items() if k in {*names, *FIXED, f"{OWN_KEY}_version"}}
    typed = stored["cli_args"] if isinstance(stored.get("cli_args"), dict) else {}
    return kept | {"cli_args": {name: kept[name] for name in kept if name in typed}}
