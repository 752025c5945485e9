"""A trained policy as a function from observations to actions."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sf_brax.config.env_settings import EnvSettings
from sf_brax.config.settings import OPTIONS
from sf_brax.errors import UsageError
from sf_brax.hardware.threads import Threads
from sf_brax.nn.actor import Actor
from sf_brax.nn.model import Model
from sf_brax.policy.deployed import env_actions
from sf_brax.policy.trained import find_trained

_CPU = torch.device("cpu")


class Policy:
    """A deterministic policy on the CPU. A recurrent one keeps a state for each row of a batch."""

    def __init__(self, model: Model, env: EnvSettings) -> None:
        self._model, self._layout, self._env_actions = model, model.layout, env_actions(env)
        self._actor: Actor | None = None
        self._state = torch.zeros(self._layout.state_size, 0)
        self.obs_size = self._layout.actor_obs_size

    def reset(self, ended: Any = None) -> None:
        """Forget the episodes of the rows where `ended` is true, or of all rows."""
        if ended is None:
            self._state.zero_()
        elif self._actor:
            flags = torch.as_tensor(ended, dtype=torch.bool, device=_CPU).reshape(-1)
            if len(flags) != (rows := self._state.shape[1]):
                raise UsageError(f"ended must have one flag for each of {rows} rows.")
            self._state.masked_fill_(flags, 0)

    def _fitted(self, rows: int) -> Actor:
        if not self._actor or rows != self._state.shape[1]:
            if self._state.any():
                raise UsageError("Call reset() before changing the number of observations.")
            self._actor = Actor(self._layout, rows, _CPU, Threads(), critic=False)
            self._actor.load(self._model.params, self._model.input_transform())
            self._state = torch.zeros(self._layout.state_size, rows)
        return self._actor

    @torch.no_grad()
    def __call__(self, obs: Any) -> Any:
        """Act on `[batch, obs]` or `[obs]`. A tensor gives a tensor, and all else a NumPy array."""
        given = obs if isinstance(obs, Tensor) else torch.tensor(np.asarray(obs, np.float32))
        sizes = self.obs_size, self._layout.obs_size  # the critic's columns may follow
        if given.ndim not in (1, 2) or given.shape[-1] not in sizes or not given.numel():
            raise UsageError(
                f"Observations must be [batch, {self.obs_size}] or [{self.obs_size}], not "
                f"{list(given.shape)}."
            )
        rows = given.to(_CPU, torch.float32).reshape(-1, given.shape[-1])
        actions = self._fitted(len(rows)).likeliest(rows.T, self._state).T
        actions = actions.clone(memory_format=torch.contiguous_format)
        if choices := self._layout.choices:
            actions = actions.long().squeeze(1) if len(choices) == 1 else actions.long()
        else:
            actions = self._env_actions(actions)
        actions = actions if given.ndim == 2 else actions[0]
        return actions.to(obs.device) if isinstance(obs, Tensor) else actions.numpy()[()]


def load_policy(
    folder: str | os.PathLike[str], checkpoint: str = "latest", policy_index: int = 0
) -> Policy:
    """Load the policy in a run's folder. `checkpoint` is `latest` or `best`."""
    path = Path(folder).expanduser().resolve()
    if checkpoint not in (kinds := OPTIONS["load_checkpoint_kind"].choices):
        raise UsageError(f"checkpoint must be {' or '.join(kinds)}, not {checkpoint!r}.")
    place = {"train_dir": str(path.parent), "experiment": path.name}
    trained = find_trained(
        {**place, "load_checkpoint_kind": checkpoint, "policy_index": policy_index}
    )
    return Policy(trained.model(_CPU), trained.config.env)
