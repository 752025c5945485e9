"""This module finds the trained policy that a command names. It imports torch only to load it."""

from __future__ import annotations

import json
import logging
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sf_brax.config.settings import OPTIONS, Config
from sf_brax.envs import names as env_names
from sf_brax.envs.arguments import dotted, merged
from sf_brax.envs.prepare import prepare
from sf_brax.envs.shape import EnvShape
from sf_brax.envs.specify import env_spec
from sf_brax.errors import UsageError, suggestion
from sf_brax.kernel.target import host_cpu
from sf_brax.nn.layout import LOG_STD, Layout
from sf_brax.runs import checkpoint_files, config_file, env_code, task_files
from sf_brax.runs.checkpoint_files import Found
from sf_brax.settings.places import run_folder
from sf_brax.settings.resolve import resolve

if TYPE_CHECKING:
    import torch

    from sf_brax.nn.model import Model

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    config: Config
    found: Found
    policy: int
    command: tuple[float, ...] = ()  # a velocity that it is to be held to

    def own_shape(self) -> EnvShape:
        """Return the env's sizes as the checkpoint records them, or as its weights have them."""
        contents = self.found.contents
        if recorded := contents.own.get("sizes"):
            return EnvShape(state_fields=(), **recorded)
        matrices = {name: size for name, size in contents.shapes.items() if len(size) == 2}
        if LOG_STD in contents.shapes:
            probe = Layout(self.config.model, 1, 1).shapes()
            first = next(name for name, size in probe.items() if len(size) == 2)
            return EnvShape((probe | matrices)[first][1], contents.shapes[LOG_STD][0], ())
        # In Sample Factory's checkpoints, logits look like means and deviations.
        return prepare(env_spec(self.config.env), self.config.env.env_engine, host_cpu()).shape

    def model(self, device: torch.device, shape: EnvShape | None = None) -> Model:
        from sf_brax.nn.model import Model
        from sf_brax.runs import checkpoint_bytes

        shape = shape or self.own_shape()
        self.found.check_observed(shape)
        layout = Layout.of(self.config.model, shape)
        self.found.check_shapes(layout.shapes())
        try:
            weights = checkpoint_bytes.from_bytes(self.found.data)["model"]
        except pickle.UnpicklingError:
            raise UsageError(
                f"{self.found.path} holds more than tensors and numbers, so it is not loaded."
            ) from None
        model = Model(layout, device)
        model.load(weights)
        return model


def _no_checkpoint(folder: Path, policy: int) -> UsageError:
    policies = [int(path.name.removeprefix("checkpoint_p")) for path in _policy_folders(folder)]
    if policies and policy not in policies:
        known = ", ".join(map(str, sorted(policies)))
        return UsageError(f"{folder} has no policy {policy}. --policy_index may be {known}.")
    others = [path.parent.name for path in folder.parent.glob(f"*/{config_file.NAME}")]
    hint = suggestion(folder.name, set(others) - {folder.name}, "--experiment=")
    return UsageError(
        f"There is no checkpoint in {folder}.{hint} Check --train_dir and --experiment, or "
        "train first."
    )


def _policy_folders(run: Path) -> list[Path]:
    return [*run.glob("checkpoint_p[0-9]"), *run.glob("checkpoint_p[0-9][0-9]")]


def find_trained(typed: Mapping[str, Any]) -> Trained:
    """Typed settings replace the run's own, and typed kwargs only those of their names."""
    folder, policy = run_folder(typed), typed.get("policy_index", 0)
    found = checkpoint_files.newest(folder, typed.get("load_checkpoint_kind", "latest"), policy)
    if not found:
        raise _no_checkpoint(folder, policy)
    saved = config_file.read(folder)
    env = saved.values.get("env", "") if saved else None
    if env is not None and "env" in typed and not env_names.continues(env, typed["env"]):
        raise UsageError(f"{folder} was trained on {env}, not {typed['env']}.")
    # A resume could not change these, or would fit its batches to them. Playing is free to.
    changes = {k: typed[k] for k in ("pipeline", "env_agents") if k in typed}
    if not saved and "pipeline" in found.contents.own:
        changes.setdefault("pipeline", OPTIONS["pipeline"].parse(found.contents.own["pipeline"]))
    config = resolve({k: v for k, v in typed.items() if k in OPTIONS and k not in changes}, saved)
    task = task_files.recorded(found, config.env.env)
    given = json.loads(typed.get("env_kwargs", "{}"))
    kwargs = task_files.kwargs_of(task, saved.values.get("env_kwargs", "{}") if saved else "{}")
    changes["env_kwargs"] = json.dumps(merged(kwargs, given), sort_keys=True)
    config = config.with_values(changes).with_task(task)
    if env_names.names_code(config.env.env):
        env_code.warn_of_changes(folder, env_spec(config.env))
    log.info("Loading state from checkpoint %s...", found.path)
    return Trained(
        config, found.without_parameters(dotted(given)), policy, typed.get("command", ())
    )
