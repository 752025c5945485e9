"""Our batches of agents, in the form that Sample Factory's workers step."""

import argparse
import inspect
import os
from collections.abc import Iterable
from typing import Any, NoReturn

import gymnasium
import numpy as np
import torch

from sf_brax import extras
from sf_brax.config.env_settings import EnvSettings
from sf_brax.config.option import Option, options_of
from sf_brax.envs.create import open_envs
from sf_brax.envs.names import check_env_name
from sf_brax.envs.registry import built_in_names, source_of
from sf_brax.envs.specify import env_spec
from sf_brax.envs.vector import BraxVectorEnv
from sf_brax.errors import UsageError
from sf_brax.hardware.limits import usable_cores
from sf_brax.hardware.threads import Threads
from sf_brax.runs.checkpoint_bytes import numpy_scalars
from sf_brax.settings.resolve import resolve

# One env holds all of a worker's agents.
BATCHED = {"batched_sampling": True, "num_envs_per_worker": 1, "worker_num_splits": 1}
_MEASURER = "spawn_tmp_env_and_get_info"
_FLAGS = {name: option for name, option in options_of(EnvSettings).items() if name != "env"}


class SampleFactoryEnv(gymnasium.Env[Any, Any]):
    """A multi-agent env. Only the actor's observations are passed on."""

    def __init__(self, name: str, cfg: Any, env_config: Any, render_mode: str | None) -> None:
        given = {k: v for k in _FLAGS if (v := getattr(cfg, k, None)) is not None}
        typed = {k: _FLAGS[k].parse(v) for k, v in given.items()}
        # Sample Factory stores only the flags that were typed, so this must never change.
        settings = resolve(
            {"pipeline": source_of(name).unstated_pipeline(name), **typed, "env": name}
        ).env
        on_gpu = getattr(cfg, "env_gpu_actions", False) and torch.cuda.is_available()
        threads = Threads(-(-usable_cores() // getattr(cfg, "num_workers", 1)), steady=False)
        device = torch.device("cuda", 0) if on_gpu else torch.device("cpu")
        sizes = settings.env_agents, settings.episode_length
        envs = open_envs(env_spec(settings), settings.env_engine, *sizes, device, threads)
        self._envs, self._size = BraxVectorEnv(envs), envs.shape.actor_obs_size
        self._seed = getattr(cfg, "seed", None)
        # Without `env_config`, Sample Factory is only taking its measure, or playing.
        self._batched = not env_config or getattr(cfg, "batched_sampling", True)
        self.num_agents, self.is_multiagent = settings.env_agents, True
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (self._size,))
        self.action_space = self._envs.single_action_space
        if isinstance(self.action_space, gymnasium.spaces.MultiDiscrete):
            parts = map(gymnasium.spaces.Discrete, self.action_space.nvec)
            self.action_space = gymnasium.spaces.Tuple(parts)

    def _reply(self, obs: torch.Tensor, *others: torch.Tensor) -> Any:
        tensors = obs[:, : self._size], *others
        if self._batched:
            return *tensors, {}
        return *(list(x.cpu().numpy()) for x in tensors), [{} for _ in range(self.num_agents)]

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None and self._seed is not None:  # Sample Factory's is only the env's number
            seed += self._seed % 2**31 << 32
        return self._reply(self._envs.reset(seed=seed)[0])

    def step(self, action: Any) -> Any:
        return self._reply(*self._envs.step(action)[:4])

    def render(self) -> None:
        """There is no window: `sf_brax.enjoy` draws these runs."""

    def close(self) -> None:
        self._envs.close()


def _refuse(text: str) -> NoReturn:
    raise UsageError(text)


class _Refusal:
    """This object raises a `UsageError` in the process that unpickles it."""

    def __init__(self, error: Exception) -> None:
        self._text = f"The env could not be made: {error}"

    def __reduce__(self) -> tuple[Any, ...]:
        return _refuse, (self._text,)


class Factory:
    """Sample Factory passes this factory to each of its processes, the learners included.

    Those cannot read their own checkpoints with today's torch, for a NumPy scalar in them, and
    would silently start from scratch. So wherever this arrives, it allows that scalar.
    """

    def __init__(self) -> None:
        torch.serialization.add_safe_globals(numpy_scalars())

    def __reduce__(self) -> tuple[Any, ...]:
        return Factory, ()

    def __call__(
        self, name: str, cfg: Any = None, env_config: Any = None, render_mode: str | None = None
    ) -> SampleFactoryEnv:
        if not getattr(cfg, "env_gpu_actions", False):
            os.environ.setdefault("JAX_PLATFORMS", "cpu")
        try:
            return SampleFactoryEnv(name, cfg, env_config, render_mode)
        except Exception as error:
            # The runner would wait for ever for the process that takes the env's measure.
            for caller in inspect.stack(context=0):
                if caller.function == _MEASURER:
                    caller.frame.f_locals["res_queue"].put(_Refusal(error))
            raise


def _add_flag(parser: argparse.ArgumentParser, option: Option) -> None:
    def parse(text: str) -> Any:
        try:
            return option.parse(text)
        except UsageError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    parser.add_argument(f"--{option.name}", type=parse, default=argparse.SUPPRESS, help=option.help)


def register_sample_factory_envs(
    parser: argparse.ArgumentParser | None = None, *, extra_envs: Iterable[str] = ()
) -> None:
    """Register Brax's and Playground's envs with Sample Factory, and any others named as `--env`.

    Sample Factory's `parser` gets our env flags, such as `--env_agents`, and defaults that step all
    agents as one batch in one worker.
    """
    extras.require("sample-factory", "register_sample_factory_envs")
    from sample_factory.envs.env_utils import register_env

    others = [extra_envs] if isinstance(extra_envs, str) else list(extra_envs)
    for name in others:
        check_env_name(name)
    for name in dict.fromkeys([*built_in_names(), *others]):
        register_env(name, Factory())
    if parser:
        for option in _FLAGS.values():
            _add_flag(parser, option)
        parser.set_defaults(**BATCHED, num_workers=1)
