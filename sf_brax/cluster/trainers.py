"""The trainers that a sweep can run, and the check that each would make of a run's flags."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sf_brax.cluster.manifest import Manifest
from sf_brax.cluster.sweep import TRAINER, WORLD_MODEL
from sf_brax.config import env_names, reference
from sf_brax.config.env_spec import EnvSpec
from sf_brax.config.flags import parse_flags
from sf_brax.config.resolve import resolve, run_location
from sf_brax.config.settings import GROUPS, PlacementSettings
from sf_brax.config.validate import validate
from sf_brax.errors import UsageError
from sf_brax.extras import require
from sf_brax.hub.place import upload_place
from sf_brax.runs import config_file
from sf_brax.runs.directory import RunDirectory
from sf_brax.world_model import stored
from sf_brax.world_model.settings import TRAIN_GROUPS


@dataclass(frozen=True)
class Checked:
    """What the launcher needs to know of a run."""

    folder: Path
    restart_behavior: str
    placement: PlacementSettings
    settled: Mapping[str, str]  # flags that would differ between launches, or between folders


def _source(name: str, manifest: Manifest, index: int) -> str:
    """`--init_from` as an absolute path, since a run has a `--train_dir` of its own."""
    group = manifest.train_dir / manifest.sweep.name / manifest.sweep.runs[index].group
    for place in (group / name, manifest.train_dir / name, Path(os.path.expanduser(name))):
        if os.path.exists(place):
            return os.path.abspath(place)
    raise UsageError(f"--init_from={name}: there is no such run or file, here or in --train_dir.")


def _settled_env(spec: EnvSpec) -> dict[str, str]:
    """Where a user's env is, which must exist. The launcher runs none of its code."""
    if place := env_names.parts(spec.name)[0]:
        reference.check_exists("--env", place, spec.folder)
        return {"env": spec.name, "env_folder": spec.folder}
    if spec.is_gymnasium:
        from sf_brax.envs.gym.source import registered

        registered(spec)
    return {}


def _policy(typed: Mapping[str, Any], folder: Path, behavior: str) -> Checked:
    if typed.get("load_checkpoint_kind") == "best":
        raise UsageError("--load_checkpoint_kind=best would undo progress at every requeue.")
    saved = config_file.read(folder) if behavior == "resume" else None
    if not saved and "env" not in typed:
        raise UsageError("--env is needed. Give it in the sweep's flags or grid.")
    config = resolve(typed, saved)
    validate(config)
    if config.wandb.with_wandb:
        require("wandb", "--with_wandb")
    if config.hub.load_from_hub and (behavior != "resume" or typed.get("init_from")):
        raise UsageError("--load_from_hub resumes a run: drop --init_from and --restart_behavior.")
    if upload_place(config.hub) or config.hub.load_from_hub:
        require("hub", "The Hugging Face Hub")
    settled = {"seed": str(config.run.seed), **_settled_env(config.env.spec)}
    return Checked(folder, behavior, config.placement, settled)


def _world_model(typed: Mapping[str, Any], folder: Path, behavior: str) -> Checked:
    run = stored.checked(typed).config.run
    settled = {"seed": str(run.seed), "dataset": run.dataset}
    return Checked(folder, behavior, PlacementSettings(device=run.device), settled)


_TRAINERS = {TRAINER: (GROUPS, _policy), WORLD_MODEL: (TRAIN_GROUPS, _world_model)}


def check_run(manifest: Manifest, index: int) -> Checked:
    if (module := manifest.sweep.runs[index].module) not in _TRAINERS:
        raise UsageError(f"This sf_brax cannot launch the module {module!r}.")
    groups, check = _TRAINERS[module]
    words = [word for word in manifest.arguments(index) if word.startswith("--")]
    typed = parse_flags(words, module, "", [*groups.values()])
    run_location(typed)
    folder, behavior = manifest.run_folder(index), typed.get("restart_behavior", "resume")
    with contextlib.closing(RunDirectory(folder)) as directory:
        directory.inspect(behavior)
    source = {}
    is_new = behavior != "resume" or not (folder / config_file.NAME).exists()
    if is_new and typed.get("init_from"):
        source["init_from"] = _source(typed["init_from"], manifest, index)
    checked = check(typed | source, folder, behavior)
    return Checked(folder, behavior, checked.placement, {**checked.settled, **source})
