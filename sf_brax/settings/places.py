"""These settings say where a run and a user's code lie, so that any folder finds them."""

import os
from pathlib import Path

from sf_brax.config import reference
from sf_brax.config.registry import ALGORITHMS
from sf_brax.config.settings import OPTIONS, Values
from sf_brax.envs import names as env_names
from sf_brax.envs.spec import short_name
from sf_brax.errors import UsageError
from sf_brax.settings.algorithm import algorithm_spec

_MAX_NAME_BYTES = 240  # leaves room for the suffix of a restart


def run_location(typed: Values) -> dict[str, str]:
    """Return `train_dir` and `experiment`, which are needed to find a saved config."""
    for owner in ALGORITHMS.keys() & {OPTIONS[name].only_for for name in typed if name in OPTIONS}:
        algorithm_spec(owner).check_flags(typed)
    if "env" in typed:
        env_names.check_env_name(typed["env"])
    elif "experiment" not in typed:
        raise UsageError(f"--env is needed. {env_names.KNOWN_ENVS}")
    name = typed["experiment"] if "experiment" in typed else short_name(typed["env"])
    parts = Path(name).parts
    if not parts or name.startswith("/") or ".." in parts or not name.isprintable():
        raise UsageError(f"--experiment must be a folder's name inside --train_dir, not {name!r}.")
    if max(len(os.fsencode(part)) for part in parts) > _MAX_NAME_BYTES:
        raise UsageError(f"--experiment is too long: the limit is {_MAX_NAME_BYTES} bytes.")
    train_dir = os.path.expanduser(typed.get("train_dir", OPTIONS["train_dir"].default))
    return {"train_dir": os.path.abspath(train_dir), "experiment": name}


def run_folder(typed: Values) -> Path:
    return Path(*run_location(typed).values())


def _env_folder(typed: Values, asked: Values) -> str:
    """A run keeps the working folder of its first command, for as long as that exists."""
    folder = os.path.abspath(os.path.expanduser(asked.get("env_folder") or "."))
    if os.path.isdir(folder):
        return folder
    if "env_folder" in typed:
        raise UsageError(f"--env_folder names {folder}, which is not a folder.")
    return os.getcwd()


def env_place(typed: Values, asked: Values) -> dict[str, str]:
    """Anchor the settings that name a user's code. `asked` has a saved run's under `typed`."""
    place = {}
    if env_names.names_code(asked["env"]):
        place["env"] = env_names.anchored(asked["env"])
    if randomiser := asked.get("domain_randomizer"):
        place["domain_randomizer"] = reference.anchored("--domain_randomizer", randomiser)
    return place | {"env_folder": _env_folder(typed, asked)} if place else {}
