"""A batch of agents as a Gymnasium vector env over torch tensors."""

import json
import operator
import os
import secrets
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.vector.utils import batch_space
from torch import Tensor

from sf_brax.config import env_names
from sf_brax.config.env_spec import EnvSpec, check_env_name
from sf_brax.config.presets import default_pipeline, preset_values
from sf_brax.config.settings import OPTIONS
from sf_brax.envs.batch import EnvBatch
from sf_brax.envs.create import open_envs
from sf_brax.envs.gym.batch import GymnasiumEnvs
from sf_brax.envs.shape import ENDINGS, METRICS, EnvShape, Outcome
from sf_brax.errors import UsageError
from sf_brax.hardware.devices import use_gpu
from sf_brax.hardware.limits import usable_cores
from sf_brax.hardware.threads import Threads


def _action_space(shape: EnvShape) -> gymnasium.Space[Any]:
    if len(shape.choices) == 1:
        return gymnasium.spaces.Discrete(shape.choices[0])
    if shape.choices:
        return gymnasium.spaces.MultiDiscrete(list(shape.choices))
    return gymnasium.spaces.Box(-1, 1, (shape.action_size,))


class BraxVectorEnv(gymnasium.vector.VectorEnv):
    """Tensors are `[env, ...]`, on `device`, and are the caller's to keep."""

    def __init__(self, envs: EnvBatch) -> None:
        self._envs, self._seeded, shape = envs, False, envs.shape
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
        """An env whose physics blew up is reset too: it is `terminated`, and in `diverged`."""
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

    def close_extras(self, **options: Any) -> None:
        if isinstance(self._envs, GymnasiumEnvs):
            self._envs.close()


def _checked(argument: str, setting: str, value: Any) -> Any:
    try:
        return OPTIONS[setting].parse(value)
    except UsageError as error:
        raise UsageError(str(error).replace(f"--{setting}", argument)) from None


def _device(device: str | torch.device) -> torch.device:
    kind, _, index = str(device).partition(":")
    number = int(index) if index.isdigit() else 0
    wanted = _checked("device", "device", kind.replace("cuda", "gpu"))
    on_gpu = use_gpu(wanted, (number,), named_by="device")
    return torch.device("cuda", number) if on_gpu else torch.device("cpu")


def make_env(
    name: str,
    num_envs: int,
    pipeline: str | None = None,
    engine: str = "auto",
    device: str | torch.device = "auto",
    *,
    episode_length: int | None = None,
    action_repeat: int | None = None,
    domain_randomization: bool | None = None,
    **env_kwargs: Any,
) -> BraxVectorEnv:
    """A Gymnasium vector env of `num_envs` agents, over torch tensors. `name` is as `--env`.

    An episode that ends is reset in the same step, and its last observation is that env's row of
    `info["final_obs"]`. `env_kwargs` go to the env. What is left as `None` is as in training,
    except that Playground's models are randomised only with `domain_randomization=True`. Bad
    arguments raise a `ValueError`.
    """
    is_foreign = env_names.is_own(name) or env_names.is_gymnasium(name)
    if domain_randomization is not None and is_foreign:  # the argument is then the env's own
        env_kwargs["domain_randomization"], domain_randomization = domain_randomization, None
    randomised = _checked(
        "domain_randomization", "domain_randomization", domain_randomization or False
    )
    try:
        kwargs_json = json.dumps(env_kwargs, sort_keys=True, default=lambda x: x.tolist())
    except AttributeError:
        raise UsageError(f"The env's arguments must be plain values, not {env_kwargs}.") from None
    check_env_name(name)
    pipeline = pipeline or default_pipeline(name)
    preset = preset_values("tuned", name, pipeline)
    length, repeat = (
        _checked(key, key, preset.get(key, OPTIONS[key].default) if value is None else value)
        for key, value in (("episode_length", episode_length), ("action_repeat", action_repeat))
    )
    folder = os.getcwd() if env_names.names_code(name) else ""
    source = env_names.anchored(name), pipeline, repeat, kwargs_json
    envs = open_envs(
        EnvSpec(*source, domain_randomization=randomised, folder=folder),
        _checked("engine", "env_engine", engine),
        _checked("num_envs", "env_agents", num_envs),
        length,
        _device(device),
        Threads(usable_cores(), steady=False),
    )
    return BraxVectorEnv(envs)
