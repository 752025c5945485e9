"""The settings that choose an env."""

from dataclasses import dataclass

from sf_brax.config.env_spec import ENGINES, PIPELINES, EnvSpec
from sf_brax.config.option import option


@dataclass(frozen=True, kw_only=True)
class EnvSettings:
    """Env"""

    env: str = option(
        "",
        "A Brax env such as walker2d, a Playground env such as CheetahRun, your own "
        "module:Class or file.py:Class, or gymnasium:ID",
    )
    pipeline: str = option("positional", "Brax's physics pipeline", choices=PIPELINES)
    env_engine: str = option("auto", "auto is fused where that works, else XLA", choices=ENGINES)
    env_agents: int = option(2048, "Agents per rollout worker", low=1, high=2**24)
    episode_length: int = option(1000, "Time limit, in env steps", low=1, high=2**24)
    action_repeat: int = option(1, "Env steps per action", low=1, high=1000)
    env_kwargs: str = option("{}", "Arguments of the Brax env, as a JSON object", is_json=True)
    clamp_actions: bool = option(False, "Clamp actions to [-1, 1]")
    clamp_rew_obs: bool = option(False, "Clamp rewards and observations to [-100, 100]")
    domain_randomization: bool = option(False, "Give each agent of a Playground env its own model")

    @property
    def spec(self) -> EnvSpec:
        switches = self.clamp_actions, self.clamp_rew_obs, self.domain_randomization
        return EnvSpec(self.env, self.pipeline, self.action_repeat, self.env_kwargs, *switches)
