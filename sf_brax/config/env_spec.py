"""Which simulation to run: everything that shapes an env's kernel."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from sf_brax.config import env_names, playground
from sf_brax.errors import UsageError, suggestion

ENV_NAMES = (
    "ant",
    "halfcheetah",
    "hopper",
    "humanoid",
    "humanoidstandup",
    "inverted_double_pendulum",
    "inverted_pendulum",
    "pusher",
    "reacher",
    "swimmer",
    "walker2d",
)
BRAX_PIPELINES = ("spring", "positional", "generalized", "mjx")
OWN_PIPELINE = "own"  # whatever physics a user's or a Gymnasium env chooses itself
PIPELINES = (*BRAX_PIPELINES, "warp", OWN_PIPELINE)
OWN_TIME_LIMIT = 2**24  # as an episode's length: leave the limit to a Gymnasium env
KNOWN_ENVS = (
    f"Brax's envs are {', '.join(ENV_NAMES)}. --env also takes Playground's, such as CheetahRun, "
    "your own as file.py:Class or package.module:Class, and gymnasium:ID."
)
ENGINES = ("auto", "fused", "xla")


def check_env_name(name: str) -> None:
    """Imports nothing, so a name from outside is checked only for its form."""
    if name in ENV_NAMES or playground.is_env(name):
        return
    if match := re.fullmatch(r"(?i:gym|gymnasium):(.*-v\d+)|([^:]*-v\d+)", name):
        meant = f"{env_names.GYMNASIUM}{match[1] or match[2]}"
        if name != meant:
            raise UsageError(f"Unknown env {name!r}. Did you mean {meant}?")
    if name.endswith(".py"):
        raise UsageError(f"--env needs the env's class too: {name}:Class.")
    if ":" not in name:
        hint = suggestion(name, [*ENV_NAMES, *playground.NAMES])
        raise UsageError(f"Unknown env {name!r}.{hint} {KNOWN_ENVS}")
    env_names.parts(name)


def supported_pipelines(name: str) -> tuple[str, ...]:
    if playground.is_env(name):
        return playground.PIPELINES
    if env_names.is_gymnasium(name):
        return (OWN_PIPELINE,)
    if env_names.is_own(name):
        return (OWN_PIPELINE, *BRAX_PIPELINES)
    return ("generalized",) if name == "swimmer" else BRAX_PIPELINES


@dataclass(frozen=True)
class EnvSpec:
    name: str
    pipeline: str
    action_repeat: int = 1
    kwargs_json: str = "{}"
    clamp_actions: bool = False
    clamp_rew_obs: bool = False
    domain_randomization: bool = False
    folder: str = field(default="", kw_only=True)  # where a user's code is imported and built

    def __post_init__(self) -> None:
        check_env_name(self.name)
        if self.pipeline not in (known := supported_pipelines(self.name)):
            raise UsageError(
                f"{self.name} has no pipeline {self.pipeline!r}.{suggestion(self.pipeline, known)} "
                f"It runs on {', '.join(known)}."
            )
        if self.domain_randomization and not playground.is_env(self.name):
            raise UsageError("--domain_randomization works only with Playground's envs.")
        if "backend" in self.kwargs and not self.is_gymnasium:
            raise UsageError(
                "Choose Brax's backend with 'pipeline', not as an argument of the env."
            )

    @property
    def kwargs(self) -> dict[str, Any]:
        return dict(json.loads(self.kwargs_json))

    @property
    def is_own(self) -> bool:
        return env_names.is_own(self.name)

    @property
    def is_gymnasium(self) -> bool:
        return env_names.is_gymnasium(self.name)

    @property
    def gains_speed_in_flight(self) -> bool:
        """Brax's models of these two have a `vel_damping` of the wrong sign."""
        if self.name not in ("hopper", "walker2d") or self.pipeline not in ("spring", "positional"):
            return False
        return "vel_damping" not in self.kwargs  # whoever sets it knows

    @property
    def short_name(self) -> str:
        return env_names.short_name(self.name)

    def __str__(self) -> str:
        on = "" if self.pipeline == OWN_PIPELINE else f" on {self.pipeline}"
        return f"{self.short_name}{on}"
