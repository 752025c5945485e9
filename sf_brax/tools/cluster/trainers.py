"""A sweep can run these trainers, and checks a run's flags as each of them would."""

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sf_brax.config import reference
from sf_brax.config.flags import parse_flags
from sf_brax.config.option import Option, options_of
from sf_brax.config.registry import TRAINERS, chosen
from sf_brax.config.settings import GROUPS, PlacementSettings
from sf_brax.envs import names as env_names
from sf_brax.envs.registry import source_of
from sf_brax.envs.spec import EnvSpec
from sf_brax.envs.specify import env_spec
from sf_brax.errors import UsageError
from sf_brax.extras import require
from sf_brax.runs import config_file, own_files
from sf_brax.runs.directory import RunDirectory
from sf_brax.runs.source_run import RUN_FLAGS
from sf_brax.settings.places import run_location
from sf_brax.settings.resolve import resolve
from sf_brax.settings.validate import validate
from sf_brax.tools.cluster.manifest import Manifest
from sf_brax.tools.hub.place import upload_place


@dataclass(frozen=True)
class Checked:
    """The launcher needs to know this much of a run."""

    folder: Path
    restart_behavior: str
    placement: PlacementSettings
    settled: Mapping[str, str]  # flags that would differ between launches, or between folders


@dataclass(frozen=True)
class Launchable:
    groups: Sequence[Any]  # its classes of settings
    check: Callable[[Mapping[str, Any], Path, str], Checked]  # of flags, folder, restart behaviour


def _source(flag: str, name: str, manifest: Manifest, index: int) -> str:
    """Give another run an absolute path, since each has a `--train_dir` of its own."""
    group = manifest.train_dir / manifest.sweep.name / manifest.sweep.runs[index].group
    for place in (group / name, manifest.train_dir / name, Path(os.path.expanduser(name))):
        if os.path.exists(place):
            return os.path.abspath(place)
    raise UsageError(f"--{flag}={name}: there is no such run or file, here or in --train_dir.")


def _settled_env(spec: EnvSpec) -> dict[str, str]:
    """Return where a user's env is, which must exist. The launcher runs none of its code."""
    source_of(spec.name).check_exists(spec)
    settled = {"env": spec.name} if env_names.names_code(spec.name) else {}
    if spec.randomiser:
        flag = "--domain_randomizer"
        reference.check_exists(flag, reference.split(flag, spec.randomiser)[0], spec.folder)
        settled["domain_randomizer"] = spec.randomiser
    return settled | {"env_folder": spec.folder} if settled else {}


def _policy(typed: Mapping[str, Any], folder: Path, behavior: str) -> Checked:
    if typed.get("load_checkpoint_kind") == "best":
        raise UsageError("--load_checkpoint_kind=best would undo progress at every requeue.")
    saved = config_file.read(folder) if behavior == "resume" else None
    if not saved and "env" not in typed:
        raise UsageError("--env is needed. Give it in the sweep's flags or grid.")
    config = resolve(typed, saved)
    validate(config)
    own_files.check_inputs_survive(config)
    if config.wandb.with_wandb:
        require("wandb", "--with_wandb")
    if config.hub.load_from_hub and (behavior != "resume" or typed.get("init_from")):
        raise UsageError("--load_from_hub resumes a run: drop --init_from and --restart_behavior.")
    if upload_place(config.hub) or config.hub.load_from_hub:
        require("hub", "The Hugging Face Hub")
    settled = {"seed": str(config.run.seed), **_settled_env(env_spec(config.env))}
    env = config.env
    if env.pipeline != source_of(env.env).unstated_pipeline(env.env):
        settled["pipeline"] = env.pipeline
    return Checked(folder, behavior, config.placement, settled)


POLICY_TRAINER = Launchable(tuple(GROUPS.values()), _policy)


def trainer_of(module: str) -> Launchable:
    if module not in TRAINERS:
        raise UsageError(f"This sf_brax cannot launch the module {module!r}.")
    trainer: Launchable = chosen(TRAINERS, module)
    return trainer


def trainers_options() -> dict[str, Option]:
    """Return the flags of all trainers. Where two share one, it is read as the first does."""
    groups = [group for module in reversed(TRAINERS) for group in trainer_of(module).groups]
    return {name: option for group in groups for name, option in options_of(group).items()}


def check_run(manifest: Manifest, index: int) -> Checked:
    trainer = trainer_of(module := manifest.sweep.runs[index].module)
    words = [word for word in manifest.arguments(index) if word.startswith("--")]
    typed = parse_flags(words, module, "", trainer.groups)
    run_location(typed)
    folder, behavior = manifest.run_folder(index), typed.get("restart_behavior", "resume")
    with contextlib.closing(RunDirectory(folder)) as directory:
        directory.inspect(behavior)
    source = {}
    is_new = behavior != "resume" or not (folder / config_file.NAME).exists()
    for flag in RUN_FLAGS if is_new else ():
        if typed.get(flag):
            source[flag] = _source(flag, typed[flag], manifest, index)
    checked = trainer.check(typed | source, folder, behavior)
    return Checked(folder, behavior, checked.placement, {**checked.settled, **source})
