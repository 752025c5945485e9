"""The folder of a run, ours or Sample Factory's, is told from one that only looks like it."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from sf_brax.runs import config_file
from sf_brax.runs.formats import VERSION_KEY, WORLD_MODEL_KEY

_POLICY = re.compile(r"checkpoint_p\d+")
# What a run, or its upload, would replace or tidy away.
_WRITTEN = re.compile(
    r"(config|cfg|settings_in_force|policy_\d\d_cfg)\.json"
    r"|git\.diff|diagnostics|env_code|replay\.mp4"
)


def is_a_runs_config(stored: Mapping[str, Any]) -> bool:
    is_sample_factorys = stored.get("algo") == "APPO" and {"env", "cli_args"} <= stored.keys()
    return is_sample_factorys or VERSION_KEY in stored or WORLD_MODEL_KEY in stored


def is_config_file(path: Path) -> bool:
    try:
        return is_a_runs_config(config_file.read_object(path) or {})
    except ValueError:
        return False


def is_run(folder: Path) -> bool:
    if any(_POLICY.fullmatch(path.name) for path in folder.glob("checkpoint_p*/")):
        return True
    return is_config_file(config_file.path_in(folder)) or (folder / "sf_log.txt").is_file()


def in_a_runs_way(names: Collection[str]) -> list[str]:
    return sorted(filter(_WRITTEN.fullmatch, names))


def has_foreign_config(folder: Path) -> bool:
    """Tell whether `config.json` is not a run's. A damaged one counts as the run's own."""
    try:
        stored = config_file.read_object(folder / config_file.NAME)
    except ValueError:
        return False
    return bool(stored and "env" not in stored and not is_a_runs_config(stored))
