"""The settings that choose an env."""

import json
from dataclasses import dataclass

from sf_brax.config import playground
from sf_brax.config.env_spec import ENGINES, PIPELINES, EnvSpec
from sf_brax.config.option import option
from sf_brax.config.playground_table import PUBLISHED
from sf_brax.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class EnvSettings:
    """Env"""

    env: str = option(
        "",
        "A Brax env such as walker2d, a Playground env such as CheetahRun, your own "
        "module:Class or file.py:Class, or gymnasium:ID",
    )
    pipeline: str = option(
        "positional", "Physics pipeline. own is what your own env chooses itself", choices=PIPELINES
    )
    env_engine: str = option("auto", "auto is fused where that works, else XLA", choices=ENGINES)
    env_agents: int = option(2048, "Agents per rollout worker", low=1, high=2**24)
    episode_length: int = option(1000, "Time limit, in env steps", low=1, high=2**24)
    action_repeat: int = option(1, "Env steps per action", low=1, high=1000)
    env_kwargs: str = option(
        "{}",
        "The env's arguments, or Playground's config overrides, as a JSON object",
        is_json=True,
    )
    env_folder: str = option(
        "", "Working folder for your own env's imports and files (default: the first command's)"
    )
    clamp_actions: bool = option(False, "Clamp actions to [-1, 1]")
    clamp_rew_obs: bool = option(False, "Clamp rewards and observations to [-100, 100]")
    domain_randomization: bool = option(
        False, "Draw a model for each episode, with Playground's randomiser for the env"
    )

    @property
    def spec(self) -> EnvSpec:
        switches = self.clamp_actions, self.clamp_rew_obs, self.domain_randomization
        kwargs = self._playground_kwargs() if playground.is_env(self.env) else self.env_kwargs
        return EnvSpec(
            self.env, self.pipeline, self.action_repeat, kwargs, *switches, folder=self.env_folder
        )

    def _playground_kwargs(self) -> str:
        kwargs = json.loads(self.env_kwargs)
        if "episode_length" in kwargs:
            raise UsageError("Set the time limit with --episode_length, not in --env_kwargs.")
        if self.domain_randomization and not PUBLISHED[self.env].randomised:
            raise UsageError(
                f"Playground has no domain randomisation for {self.env}. It has for "
                f"{', '.join(name for name, env in PUBLISHED.items() if env.randomised)}."
            )
        if self.env in playground.READ_EPISODE_LENGTH:
            return json.dumps(kwargs | {"episode_length": self.episode_length}, sort_keys=True)
        return self.env_kwargs
