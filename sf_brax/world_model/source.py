"""A new recording's source: the checkpoints that it plays, and the manifest that describes it."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sf_brax.config.env_settings import EnvSettings
from sf_brax.config.learning import ModelSettings
from sf_brax.config.option import options_of
from sf_brax.config.settings import Config
from sf_brax.envs import names as env_names
from sf_brax.envs.shape import EnvShape
from sf_brax.envs.specify import env_spec
from sf_brax.errors import UsageError
from sf_brax.policy.trained import find_trained
from sf_brax.runs import checkpoint_files
from sf_brax.runs.checkpoint_files import Found
from sf_brax.settings.algorithm import ACTOR_CRITIC, algorithm_spec
from sf_brax.settings.places import env_place
from sf_brax.world_model.manifest import DatasetManifest
from sf_brax.world_model.settings import RECORDING_OPTIONS

log = logging.getLogger(__name__)
MAX_CHECKPOINTS = 16
ENV_CHANGES = ("pipeline", "env_kwargs", "episode_length")
_SOURCE_SETTINGS = (*options_of(EnvSettings), *options_of(ModelSettings), "reward_scale", "gamma")


def _loadable(paths: list[Path]) -> list[Found]:
    found = []
    for path in paths:
        try:
            found.append(checkpoint_files.load(path))
        except UsageError as cause:
            log.warning("%s It is left out.", cause)
    return found


def _early_to_late(run: Path, policy: int) -> list[Found]:
    by_frames = {checkpoint_files.frames(p): p for p in checkpoint_files.every(run, policy)}
    paths = list(by_frames.values())
    chosen = np.linspace(0, len(paths) - 1, min(len(paths), MAX_CHECKPOINTS)).round().astype(int)
    if min(by_frames) > max(by_frames) / 2:
        log.warning(
            "%s has only late checkpoints, so the data will be of one skill. Training with "
            "--save_milestones_sec keeps early ones.",
            run,
        )
    return _loadable([paths[index] for index in chosen])


def _check_recordable(config: Config, shape: EnvShape) -> None:
    model, algo = config.model, config.loss.algo
    has_value = algorithm_spec(algo).policy == ACTOR_CRITIC
    for applies, reason in [
        (model.use_rnn, "was trained with --use_rnn, and a dataset's labels have no memory"),
        (not has_value, f"was trained by {algo}, and a dataset's labels need APPO's critic"),
        (shape.choices, "has discrete actions, and the planner's are continuous"),
        (shape.privileged_size, "has privileged observations, which a dataset does not keep apart"),
    ]:
        if applies:
            raise UsageError(f"This run cannot be recorded for a world model: it {reason}.")


def with_moved_env(manifest: DatasetManifest, typed: Mapping[str, Any]) -> DatasetManifest:
    """Move the env's code to the place that `--env` and `--env_folder` give, if they do."""
    given = {name: typed[name] for name in ("env", "env_folder") if typed.get(name) is not None}
    earlier = manifest.config.env.env
    if not env_names.continues(earlier, given.get("env", earlier)):
        raise UsageError(
            f"This dataset is a recording of {earlier}, not {given['env']}. Choose another "
            "--output."
        )
    place = env_place(given, manifest.source | given) if given else {}
    return dataclasses.replace(manifest, source=manifest.source | place)


def describe(typed: Mapping[str, Any]) -> tuple[DatasetManifest, list[Found]]:
    """Return a manifest without shards, and the checkpoints that it names."""
    wanted = ("experiment", "train_dir", "policy_index", "env", "env_folder", *ENV_CHANGES)
    trained = find_trained({k: typed[k] for k in wanted if typed.get(k) is not None})
    run, policy = trained.config.folder, trained.policy
    marked = checkpoint_files.listed(checkpoint_files.policy_folder(run, policy), "best")
    best = (_loadable(marked[-1:]) or [trained.found])[0]
    players = _early_to_late(run, policy) or [trained.found]
    recording = {name: typed.get(name, x.default) for name, x in RECORDING_OPTIONS.items()}
    values, shape = trained.config.to_json_values(), trained.own_shape()
    _check_recordable(trained.config, shape)
    source = {name: values[name] for name in _SOURCE_SETTINGS}
    names = [found.path.name for found in players]
    manifest = DatasetManifest(
        shape.obs_size, shape.action_size, source, recording, names, best.path.name, []
    )
    env_spec(manifest.config.env)
    return manifest, [*players, best]
