"""A batch of agents as a Gymnasium vector env over torch tensors."""

import json
import operator
import secrets
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.vector.utils import batch_space
from torch import Tensor

from sf_brax.envs import parameters
from sf_brax.envs.arguments import plain_json
from sf_brax.envs.batch import EnvBatch
from sf_brax.envs.shape import ENDINGS, METRICS, EnvShape, Outcome
from sf_brax.errors import UsageError


def _action_space(shape: EnvShape) -> gymnasium.Space[Any]:
    if len(shape.choices) == 1:
        return gymnasium.spaces.Discrete(shape.choices[0])
    if shape.choices:
        return gymnasium.spaces.MultiDiscrete(list(shape.choices))
    return gymnasium.spaces.Box(-1, 1, (shape.action_size,))


class BraxVectorEnv(gymnasium.vector.VectorEnv):
    """A vector env whose tensors are `[env, ...]`, on `device`, and the caller's to keep."""

    def __init__(self, envs: EnvBatch) -> None:
        self._envs, self._seeded, shape = envs, False, envs.shape
        self._changed: parameters.Values = {}
        self.num_envs, self.device, self.engine = envs.agents, envs.device, envs.engine
        self.single_observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (shape.obs_size,))
        self.single_action_space = _action_space(shape)
        self.actor_obs_size = shape.actor_obs_size  # the columns after these are privileged
        self.observation_space = batch_space(self.single_observation_space, envs.agents)
        self.action_space = batch_space(self.single_action_space, envs.agents)
        modes = getattr(gymnasium.vector, "AutoresetMode", None)  # new in Gymnasium 1.1
        self.metadata = {"autoreset_mode": modes.SAME_STEP} if modes else {}
        self.closed, self.is_vector_env, self.viewer = False, True, None
        sizes = (shape.action_size, shape.obs_size, shape.obs_size, shape.outcome_rows)
        self._action, self._obs, self._final_obs, self._outcome = map(envs.rows, sizes)
        self._step = envs.bind(self._action, self._obs, self._final_obs, self._outcome)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Tensor, dict[str, Any]]:
        if options:
            raise UsageError(f"reset() takes no options, but got {sorted(options)}.")
        if seed is None and not self._seeded:
            seed = secrets.randbits(63)
        obs = self._envs.reset(None if seed is None else [operator.index(seed)])
        self._seeded = True
        return obs.T.contiguous(), {}

    def step(self, actions: Any) -> tuple[Tensor, Any, Any, Any, dict[str, Any]]:
        """Step all envs. One that blew up is reset too: it is `terminated`, and in `diverged`."""
        if not self._seeded:
            raise UsageError("Call reset() before step().")
        given = (
            actions.detach() if isinstance(actions, Tensor) else torch.tensor(np.asarray(actions))
        )
        if list(given.shape) != (wanted := list(self.action_space.shape or ())):
            raise UsageError(f"Actions must be {wanted}, not {list(given.shape)}.")
        self._action.copy_(given.reshape(self.num_envs, -1).T)
        if choices := self._envs.shape.choices:
            limits = self._action.new_tensor(choices)[:, None]
            if (self._action != self._action.floor() % limits).any():
                raise UsageError(f"Actions must be whole numbers in {self.single_action_space}.")
        self._step()
        terminated, truncated, diverged = self._outcome[ENDINGS] > 0
        obs, final_obs = (
            x.T.clone(memory_format=torch.contiguous_format) for x in (self._obs, self._final_obs)
        )
        ended = terminated | truncated | diverged
        metrics = dict(zip(self._envs.shape.metrics, self._outcome[METRICS].clone(), strict=True))
        masks = {f"_{name}": ended for name in metrics}
        info: dict[str, Any] = {"final_obs": final_obs, "_final_obs": ended, "diverged": diverged}
        info |= {"final_info": metrics | masks, "_final_info": ended}
        return obs, self._outcome[Outcome.REWARD].clone(), terminated | diverged, truncated, info

    @property
    def parameters(self) -> dict[str, float | list[float]]:
        """All that `set_parameters` can change, by dotted name, with the current values."""
        values = {each.name: each.values for each in self._envs.shape.parameters} | self._changed
        return {name: list(x) if x[1:] else x[0] for name, x in values.items()}

    def set_parameters(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Change parameters of all envs, from the next step on. This compiles nothing."""
        plain = json.loads(plain_json({**(values or {}), **named}))
        self._changed |= parameters.checked(self._envs.shape, plain, "set_parameters")
        self._envs.set_parameters(self._changed)

    def close_extras(self, **options: Any) -> None:
        self._envs.close()
