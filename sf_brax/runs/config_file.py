"""`config.json` is flat and has Sample Factory's keys, so either trainer can read the other's."""

import json
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sf_brax.config.env_settings import EnvSettings
from sf_brax.config.foreign import FIXED, NO_EFFECT, check_fixed
from sf_brax.config.option import options_of
from sf_brax.config.settings import OPTIONS, Config, PlacementSettings, workers_per_policy
from sf_brax.envs.registry import source_of
from sf_brax.errors import UsageError, suggestion
from sf_brax.files import write_atomically
from sf_brax.runs.formats import CONFIG_VERSION, VERSION_KEY, WORLD_MODEL_KEY
from sf_brax.settings.merge import merge
from sf_brax.settings.presets import env_layers
from sf_brax.settings.saved import SavedConfig

NAME = "config.json"
_RECORDS = (VERSION_KEY, "command_line", "cli_args", "git_hash", "git_repo_name", "help")
_REFUSES_DIFFERENCES = 5  # the first version whose runs had to accept them
_BATCH_SHAPE = frozenset({"batch_size", "num_batches_per_epoch"})


def path_in(folder: Path) -> Path:
    """Return the config's path. Sample Factory 2.0 has another name for the file."""
    older = folder / "cfg.json"
    return older if os.path.exists(older) and not os.path.exists(folder / NAME) else folder / NAME


def _git(*args: str) -> str:
    try:
        result = subprocess.run(["git", *args], capture_output=True, timeout=2, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return result.stdout.decode(errors="replace")


def _their_recurrence(config: Config) -> int:
    """Resolve the recurrence as Sample Factory does, whose V-trace uses it even without an RNN."""
    only_vtrace = config.returns.with_vtrace and not config.model.use_rnn
    return config.batch.rollout if only_vtrace else config.sequence_length


def document(config: Config, command_line: str, typed: Iterable[str]) -> dict[str, Any]:
    values = config.to_json_values()
    return {
        VERSION_KEY: CONFIG_VERSION,
        **values,
        "recurrence": _their_recurrence(config),
        **FIXED,
        "command_line": command_line,
        "cli_args": {name: values[name] for name in sorted(typed) if name in values},
    }


def write(folder: Path, values: dict[str, Any]) -> None:
    """Write the file, and the state of the git repository that the run was started in, if any."""
    commit, top = _git("rev-parse", "HEAD").strip(), _git("rev-parse", "--show-toplevel").strip()
    git = {
        "git_hash": commit or "unknown",
        "git_repo_name": Path(top).name or "not a git repository",
    }
    write_atomically(folder / NAME, json.dumps(values | git, indent=2).encode() + b"\n")
    if commit:
        write_atomically(folder / "git.diff", _git("diff", "HEAD").encode())


def _no_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    for name, value in pairs:
        if values[name] is not value and values[name] != value:
            raise ValueError(f"it gives {name!r} two different values")
    return values


def read_object(path: Path) -> dict[str, Any] | None:
    """Return `None` if there is no such file. Other trouble is a `ValueError`, in a sentence."""
    try:
        if not path.exists():
            return None
        stored = json.loads(path.read_bytes(), object_pairs_hook=_no_duplicates)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON. {error}.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise ValueError(f"{error}.") from None
    if not isinstance(stored, dict):
        raise ValueError("it is not a JSON object.")
    return stored


def read(folder: Path) -> SavedConfig | None:
    try:
        stored = read_object(path_in(folder))
        if not stored or WORLD_MODEL_KEY not in stored:
            return None if stored is None else _interpret(stored)
    except (ValueError, RecursionError) as error:
        cause = str(error) if str(error).endswith((".", "?")) else f"{error}."
        raise UsageError(
            f"Cannot use {path_in(folder)}: {cause} Correct the file, or pass "
            "--restart_behavior=restart to set the experiment aside."
        ) from None
    raise UsageError(f"{folder} holds a world model, not a policy. Choose another --experiment.")


def _interpret(stored: dict[str, Any]) -> SavedConfig:
    version = stored.get(VERSION_KEY)
    if version is not None and not isinstance(version, int | float):
        raise ValueError(f"{VERSION_KEY} must be a number, not {version!r}")
    if version not in (None, *range(1, CONFIG_VERSION + 1)):
        raise ValueError(f"its format, version {version}, needs a newer sf_brax")
    if version is None and "env" not in stored:
        raise ValueError("it names no env, so it is not a run's")
    names, typed = set(OPTIONS), stored.get("cli_args")
    typed = frozenset(typed if isinstance(typed, dict) else ())
    fixed = set(FIXED)
    if version is None:  # Sample Factory's: its learning settings carry over, not its processes
        names -= {*options_of(PlacementSettings), "heartbeat_reporting_interval", "with_wandb"}
        if not stored.get("with_pbt"):  # unused, and so never checked by Sample Factory
            names = {name for name in names if not name.startswith("pbt_")}
        fixed -= {"num_envs_per_worker"}
        typed |= _BATCH_SHAPE
    elif unknown := stored.keys() - {*OPTIONS, *FIXED, *NO_EFFECT, *_RECORDS}:
        raise ValueError(
            f"it has an unknown key {min(unknown)!r}.{suggestion(min(unknown), OPTIONS)}"
        )
    for name in fixed & stored.keys():
        check_fixed(name, stored[name])
    values = {name: OPTIONS[name].parse(stored[name]) for name in names & stored.keys()}
    if "env" in values:
        values.setdefault("pipeline", source_of(values["env"]).unstated_pipeline(values["env"]))
    if version is not None and version < _REFUSES_DIFFERENCES:
        values["accept_physics_differences"] = True
    if version is None:
        values = _env_settings(values) | values
    if "recurrence" not in typed and values.get("recurrence") in (1, values.get("rollout")):
        values.pop("recurrence", None)  # it was derived, and follows the other settings
    if values.get("batch_size", 0) * values.get("num_batches_per_epoch", 0) != _rollout_size(
        values
    ):
        typed |= _BATCH_SHAPE  # edited by hand, and no longer a size that was derived
    return SavedConfig(values, typed)


def _env_settings(theirs: dict[str, Any]) -> dict[str, Any]:
    """Return the env's preset, since Sample Factory need not store its agents or its time limit."""
    preset = merge(env_layers(theirs["env"], theirs["pipeline"])).values
    return {name: preset[name] for name in options_of(EnvSettings) if name in preset}


def _rollout_size(values: dict[str, Any]) -> int:
    if "num_workers" not in values:
        return 0
    workers = workers_per_policy(values["num_workers"], values.get("num_policies", 1))
    return int(workers * values.get("env_agents", 0) * values.get("rollout", 0))
