"""Combines the defaults, a preset or a saved config, and the typed flags, in that order."""

import operator
import os
import re
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from sf_brax.config import reference
from sf_brax.config.registry import APPO, SAC
from sf_brax.config.settings import OPTIONS, Config, workers_per_policy
from sf_brax.envs import names as env_names
from sf_brax.envs.names import KNOWN_ENVS, check_env_name
from sf_brax.envs.own_presets import preset_spec
from sf_brax.envs.registry import default_pipeline, preset_values, source_of
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError
from sf_brax.hardware.devices import has_gpu
from sf_brax.runs.algorithm_choice import algorithm, changes_policy, preset_of, refuse_ppos_flags

Values = Mapping[str, Any]
Bring = Callable[[EnvSpec], Values]  # gets the preset of a user's env
_MAX_NAME_BYTES = 240  # leaves room for the suffix of a restart

_NEVER_INHERITED = frozenset(name for name, option in OPTIONS.items() if option.once)


@dataclass(frozen=True)
class SavedConfig:
    """An experiment's `config.json`: its values, and the names of those that were ever typed."""

    values: Values
    typed: frozenset[str]


def run_location(typed: Values) -> dict[str, str]:
    """`train_dir` and `experiment`, which are needed to find a saved config."""
    if "env" in typed:
        check_env_name(typed["env"])
    elif "experiment" not in typed:
        if "teacher" in typed:
            raise UsageError("A student needs a name of its own. Pass --experiment.")
        raise UsageError(f"--env is needed. {KNOWN_ENVS}")
    name = typed["experiment"] if "experiment" in typed else env_names.short_name(typed["env"])
    parts = Path(name).parts
    if not parts or name.startswith("/") or ".." in parts or not name.isprintable():
        raise UsageError(f"--experiment must be a folder's name inside --train_dir, not {name!r}.")
    if max(len(os.fsencode(part)) for part in parts) > _MAX_NAME_BYTES:
        raise UsageError(f"--experiment is too long: the limit is {_MAX_NAME_BYTES} bytes.")
    train_dir = os.path.expanduser(typed.get("train_dir", OPTIONS["train_dir"].default))
    return {"train_dir": os.path.abspath(train_dir), "experiment": name}


def _changes_preset(typed: Values, saved: SavedConfig) -> bool:
    return "preset" in typed and typed["preset"] != saved.values.get("preset")


def _inherited(typed: Values, saved: SavedConfig) -> dict[str, Any]:
    for name, is_same in (("env", env_names.continues), ("pipeline", operator.eq)):
        if name in typed and not is_same(saved.values.get(name, typed[name]), typed[name]):
            raise UsageError(
                f"This experiment was trained with --{name}={saved.values[name]}, so it cannot go "
                f"on with --{name}={typed[name]}. Choose another --experiment, with --init_from "
                "to keep the weights, or pass --restart_behavior=restart."
            )
    if changes_policy(saved.values, typed):
        raise UsageError(
            f"This experiment was trained with --algo={saved.values.get('algo', APPO)}, so it "
            f"cannot go on with --algo={typed['algo']}. Choose another --experiment, or pass "
            "--restart_behavior=restart."
        )
    dropped = set(_NEVER_INHERITED)
    if _changes_preset(typed, saved):
        dropped.update(name for name, option in OPTIONS.items() if option.learning)
    return {name: value for name, value in saved.values.items() if name not in dropped}


def changed_settings(earlier: Values, now: Values) -> str:
    """In words, for the log. Those that hold for one start only are left out."""
    names = [name for name in now if name in earlier and name not in _NEVER_INHERITED]
    changed = [name for name in names if earlier[name] != now[name]]
    return ", ".join(f"{name} {earlier[name]} -> {now[name]}" for name in changed)


def _fit_batch(values: dict[str, Any], typed: Values, earlier: frozenset[str]) -> None:
    """Unless both sizes were chosen, make one update train on one rollout of all agents."""
    chosen = {"batch_size", "num_batches_per_epoch"} & {*typed, *earlier}
    workers = workers_per_policy(values["num_workers"], values["num_policies"])
    samples = workers * values["env_agents"] * values["rollout"]
    if values["algo"] == SAC:  # its minibatches come from the replay buffer
        if not (values["update_frames"] and "update_frames" in {*typed, *earlier}):
            values["update_frames"] = samples
        return
    values["update_frames"] = 0
    if "batch_size" not in chosen:
        counts = [values["num_batches_per_epoch"]]
        if not chosen:
            counts += range(counts[0] - 1, 0, -1)
        if values["use_rnn"]:  # first those that cut no sequence
            steps = values["recurrence"] if values["recurrence"] > 0 else values["rollout"]
            counts.sort(key=lambda n: samples % (n * steps) > 0)
        count = next((n for n in counts if samples % n == 0 and samples // n > 1), None)
        if count is None:
            raise UsageError(
                f"A rollout of all agents has {samples:,} samples, which do not split into "
                f"{counts[0]} equal minibatches of at least 2. Change --num_batches_per_epoch, "
                "--env_agents or --rollout."
            )
        values.update(num_batches_per_epoch=count, batch_size=samples // count)
    elif len(chosen) == 1 and samples % values["batch_size"] == 0:
        count = samples // values["batch_size"]
        values["num_batches_per_epoch"] = OPTIONS["num_batches_per_epoch"].parse(count)


def _env_folder(typed: Values, explicit: Values) -> str:
    """A run keeps the working folder of its first command, for as long as that exists."""
    folder = os.path.abspath(os.path.expanduser(explicit.get("env_folder") or "."))
    if os.path.isdir(folder):
        return folder
    if "env_folder" in typed:
        raise UsageError(f"--env_folder names {folder}, which is not a folder.")
    return os.getcwd()


def env_place(typed: Values, explicit: Values) -> dict[str, str]:
    """The settings that name a user's code, as they mean the same from any folder."""
    place = {}
    if env_names.names_code(explicit["env"]):
        place["env"] = env_names.anchored(explicit["env"])
    if randomiser := explicit.get("domain_randomizer"):
        place["domain_randomizer"] = reference.anchored("--domain_randomizer", randomiser)
    return place | {"env_folder": _env_folder(typed, explicit)} if place else {}


def _brought(bring: Bring, given: Values, preset: str) -> Values:
    """Under another preset, an env still says what its task is."""
    if not source_of(given["env"]).is_users_code:
        return {}
    values = bring(
        preset_spec(given["env"], given.get("env_kwargs", "{}"), given.get("env_folder", ""))
    )
    return {k: x for k, x in values.items() if preset == "tuned" or not OPTIONS[k].learning}


def _built_in(preset: str, env: str, pipeline: str, explicit: Values) -> Values:
    values, device = preset_values(preset, env, pipeline), explicit.get("device", "auto")
    larger = source_of(env).gpu_changes(env) if preset == "tuned" else {}
    if larger and (device == "gpu" or (device == "auto" and has_gpu())):
        values |= larger
    if explicit.get("engine") == "sample_factory":  # it learns without what it lacks
        lacked = {k for k, x in OPTIONS.items() if x.learning and x.in_sample_factory == "refused"}
        values = {name: value for name, value in values.items() if name not in lacked}
    if values.get("max_stddev"):  # it gives way to a deviation that was asked for
        values["max_stddev"] = max(values["max_stddev"], explicit.get("initial_stddev", 0))
    return values


def _wandb_id(experiment: str) -> str:
    """Sample Factory's form, within the characters and the length that wandb allows."""
    name = re.sub(r"[^\w.-]", "_", experiment, flags=re.ASCII)[-40:]
    return f"{name}_{datetime.now():%Y%m%d_%H%M%S_%f}"


def resolve(
    typed: Values, saved: SavedConfig | None = None, bring: Bring = lambda spec: {}
) -> Config:
    """The config for checked, typed values, on top of the experiment's own if it resumes."""
    explicit = {**(_inherited(typed, saved) if saved else {}), **typed, **run_location(typed)}
    if "env" not in explicit:
        raise UsageError("--env is needed, since there is no such experiment to resume.")
    env = explicit["env"]
    check_env_name(env)
    values = {name: option.default for name, option in OPTIONS.items()}
    values["pipeline"] = pipeline = explicit.get("pipeline", default_pipeline(env))
    place, sized = env_place(typed, explicit), saved.typed if saved else frozenset()
    # A run that lacks a setting is older than it, and was trained as the default has it.
    if not saved or _changes_preset(typed, saved):
        preset = explicit.get("preset", values["preset"])
        brought = _brought(bring, explicit | place, preset)
        algo = algorithm(explicit, saved.values if saved else brought, env)
        values |= preset_of(algo, _built_in(preset, env, pipeline, explicit), brought, preset, env)
        if "num_batches_per_epoch" not in {*brought, *typed}:
            sized |= brought.keys() & {"batch_size"}
    else:
        algo = algorithm(explicit, {"algo": APPO, **saved.values}, env)
    if algo == SAC:
        refuse_ppos_flags(typed)
    values |= explicit | place | {"algo": algo}
    if values["seed"] is None:
        values["seed"] = secrets.randbelow(2**31)
    if not (saved or values["run_id"]):
        values["run_id"] = secrets.token_hex(8)
    if values["with_wandb"] and not values["wandb_unique_id"]:
        values["wandb_unique_id"] = _wandb_id(values["experiment"])
    _fit_batch(values, typed, sized)
    return Config.from_values(values)
