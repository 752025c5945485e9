"""Which simulation to run: everything that shapes an env's kernel."""

import json
from dataclasses import dataclass
from typing import Any

from sf_brax.config import playground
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
PIPELINES = ("spring", "positional", "generalized", "mjx", "warp")
ENGINES = ("auto", "fused", "xla")


def check_env_name(name: str) -> None:
    if name not in ENV_NAMES and not playground.is_env(name):
        raise UsageError(
            f"Unknown env {name!r}.{suggestion(name, ENV_NAMES)} "
            f"The envs are {', '.join(ENV_NAMES)}."
        )


def supported_pipelines(name: str) -> tuple[str, ...]:
    if playground.is_env(name):
        return playground.PIPELINES
    return ("generalized",) if name == "swimmer" else PIPELINES[:4]


@dataclass(frozen=True)
class EnvSpec:
    name: str
    pipeline: str
    action_repeat: int = 1
    kwargs_json: str = "{}"
    clamp_actions: bool = False
    clamp_rew_obs: bool = False
    domain_randomization: bool = False

    def __post_init__(self) -> None:
        check_env_name(self.name)
        if self.pipeline not in (known := supported_pipelines(self.name)):
            raise UsageError(
                f"{self.name} has no pipeline {self.pipeline!r}.{suggestion(self.pipeline, known)} "
                f"It runs on {', '.join(known)}."
            )
        if self.domain_randomization and not playground.is_env(self.name):
            raise UsageError("--domain_randomization works only with Playground's envs.")
        if "backend" in self.kwargs:
            raise UsageError(
                "Choose Brax's backend with 'pipeline', not as an argument of the env."
            )

    @property
    def kwargs(self) -> dict[str, Any]:
        return dict(json.loads(self.kwargs_json))

    def __str__(self) -> str:
        return f"{self.name} on {self.pipeline}"
