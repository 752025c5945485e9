"""A world model's run directory, and the check of a request against it. No torch is imported."""

import dataclasses
import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sf_brax.envs import names as env_names
from sf_brax.errors import UsageError, suggestion
from sf_brax.runs import checkpoint_files, config_file
from sf_brax.runs.checkpoint_files import Found
from sf_brax.runs.formats import WORLD_MODEL_KEY, WORLD_MODEL_VERSION
from sf_brax.settings.places import run_folder, run_location
from sf_brax.settings.saved import changed_settings
from sf_brax.world_model.dataset import Dataset
from sf_brax.world_model.settings import TRAIN_OPTIONS, TrainConfig

_RECORDS = (WORLD_MODEL_KEY, "env", "dataset_id", "cli_args", "git_hash", "git_repo_name")
_NEVER_INHERITED = ("restart_behavior", "train_dir", "experiment")
_SHAPE = ("history", "latent_size", "hidden_size")
_FIXED_BY_THE_FIRST_STEP = (*_SHAPE, "horizon", "batch_size", "seed", "only", "init_from")
_FRESH = "Choose another --experiment, with --init_from to keep the weights."


@dataclass(frozen=True)
class SavedModel:
    folder: Path
    values: dict[str, Any]
    env: str
    dataset_id: str
    typed: frozenset[str]
    found: Found | None

    def check_env(self, dataset: Dataset) -> None:
        manifest, shapes = dataset.manifest, self.found.contents.shapes if self.found else {}
        if not env_names.may_be_same(env := manifest.config.env.env, self.env):
            raise UsageError(
                f"{dataset.folder} is a recording of {env}, and {self.folder} is a model of "
                f"{self.env}. Pass a --dataset of {self.env}."
            )
        if (size := shapes.get("obs_scale.mean", (manifest.obs_size,))[0]) != manifest.obs_size:
            raise UsageError(
                f"An observation in {dataset.folder} has {manifest.obs_size} numbers, and "
                f"{self.folder} takes {size}. Record with the same --env_kwargs."
            )


def _interpret(folder: Path, stored: dict[str, Any]) -> SavedModel:
    if WORLD_MODEL_KEY not in stored:
        raise ValueError("it is not a world model's. Choose another --experiment.")
    if stored[WORLD_MODEL_KEY] != WORLD_MODEL_VERSION:
        raise ValueError(f"its format, version {stored[WORLD_MODEL_KEY]!r}, needs a newer sf_brax.")
    for name in sorted(stored.keys() - {*TRAIN_OPTIONS, *_RECORDS}):
        raise ValueError(f"it has an unknown key {name!r}.{suggestion(name, TRAIN_OPTIONS)}")
    values = {k: TRAIN_OPTIONS[k].parse(v) for k, v in stored.items() if k in TRAIN_OPTIONS}
    typed = stored["cli_args"] if isinstance(stored.get("cli_args"), dict) else {}
    env, dataset_id = (str(stored.get(name)) for name in ("env", "dataset_id"))
    return SavedModel(folder, values, env, dataset_id, frozenset(typed), None)


def read(folder: Path) -> SavedModel | None:
    try:
        stored = config_file.read_object(folder / config_file.NAME)
        saved = None if stored is None else _interpret(folder, stored)
    except ValueError as error:
        raise UsageError(f"Cannot use {folder / config_file.NAME}: {error}") from None
    return saved and dataclasses.replace(saved, found=checkpoint_files.newest(folder))


def trained(*folders: Path) -> SavedModel:
    """Return the first of these that holds a world model with a checkpoint."""
    for folder in folders:
        if (saved := read(folder)) and saved.found:
            return saved
    places = " or ".join(map(str, folders))
    raise UsageError(
        f"There is no world model's checkpoint in {places}. Check --train_dir, or train first."
    )


def folder_of(typed: Mapping[str, Any]) -> Path:
    if "experiment" not in typed:
        raise UsageError("--experiment is needed. See --help.")
    return run_folder(typed)


@dataclass(frozen=True)
class CheckedFit:
    config: TrainConfig
    dataset: Dataset
    document: dict[str, Any]  # the new `config.json`
    resumed: Found | None
    weights: Found | None  # of `--init_from`, unless resuming
    changes: str  # the settings that differ from the last start, in words


def _check_resume(saved: SavedModel, typed: Mapping[str, Any], dataset: Dataset) -> None:
    saved.check_env(dataset)
    if dataset.manifest.fingerprint != saved.dataset_id:
        raise UsageError(
            f"{saved.folder} was trained on other data than {dataset.folder} holds. {_FRESH}"
        )
    for name in _FIXED_BY_THE_FIRST_STEP:
        if typed.get(name, earlier := saved.values.get(name)) != earlier:
            raise UsageError(
                f"{saved.folder} was trained with --{name}={earlier}, not {typed[name]}. {_FRESH}"
            )


def _source(values: dict[str, Any], dataset: Dataset) -> SavedModel:
    name = values["init_from"]
    source = trained(Path(values["train_dir"], name), Path(name).expanduser())
    source.check_env(dataset)
    for key in _SHAPE:
        if values.get(key, theirs := source.values.get(key)) != theirs:
            raise UsageError(
                f"{source.folder} has --{key}={theirs}, not {values[key]}. Leave that flag out."
            )
    return source


def checked(typed: Mapping[str, Any]) -> CheckedFit:
    """Check a request to train. This changes nothing on disk, and reads no shard."""
    folder = folder_of(typed)
    is_resuming = typed.get("restart_behavior", "resume") == "resume"
    saved = read(folder) if is_resuming else None
    if is_resuming and not saved and checkpoint_files.every(folder):
        raise UsageError(
            f"{folder} has checkpoints but no {config_file.NAME}, and training would replace them. "
            "Restore that file, or choose another --experiment."
        )
    values = {k: v for k, v in (saved.values if saved else {}).items() if k not in _NEVER_INHERITED}
    values |= {**typed, **run_location(typed)}
    if not values.get("dataset"):
        raise UsageError("--dataset is needed, since there is no such experiment to resume.")
    dataset = Dataset.open(values["dataset"])
    resumed, weights = saved.found if saved else None, None
    values["dataset"] = os.path.abspath(dataset.folder)
    if saved and resumed:
        _check_resume(saved, typed, dataset)
    elif values.get("init_from"):
        source = _source(values, dataset)
        values |= {name: source.values[name] for name in _SHAPE if name in source.values}
        weights = source.found
    elif values.get("only", "all") != "all":
        raise UsageError(
            f"--only={values['only']} adapts a trained model, so it needs --init_from."
        )
    if values.get("seed") is None:
        values["seed"] = secrets.randbelow(2**31)
    config = TrainConfig.from_values(values)
    values, ever_typed = config.to_values(), {*typed, *(saved.typed if saved else ())}
    changes = changed_settings(saved.values, values) if saved else ""
    document = {
        WORLD_MODEL_KEY: WORLD_MODEL_VERSION,
        "env": dataset.manifest.config.env.env,
        "dataset_id": dataset.manifest.fingerprint,
        **values,
        "cli_args": {name: values[name] for name in sorted(ever_typed & values.keys())},
    }
    return CheckedFit(config, dataset, document, resumed, weights, changes)
