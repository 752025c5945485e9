"""Gymnasium's envs, named as `gymnasium:[module:]ID`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from sf_brax.config import reference
from sf_brax.config.env_settings import OWN_TIME_LIMIT
from sf_brax.envs.shape import ActionMap, EnvShape
from sf_brax.envs.source import Preset, PythonSource
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError

if TYPE_CHECKING:
    import torch

    from sf_brax.envs.batch import EnvBatch

_NAME = re.compile(r"gymnasium:(?:([\w.]+|.+\.py):)?((?:[\w-]+/)?\w[\w.-]*)")
# Python steps these one by one, so frames are dear, and each is trained on many times.
_SIZES: Preset = {"env_agents": 16, "episode_length": OWN_TIME_LIMIT}
_SAC: Preset = {
    "env_agents": 4,
    "updates_per_frame": 0.5,
    "num_critics": 2,
    "replay_warmup": 1000,
    "anneal_half_life": 200_000,
    "train_for_env_steps": 500_000,
    "save_best_after": 10_000,
}
_TUNED: Preset = {
    "train_for_env_steps": 500_000,
    "save_best_after": 50_000,
    # Episodes of a fixed length run in step. A batch that shows only one part of them, such as a
    # pendulum that is already up, makes the policy forget the rest.
    "rollout": 256,
    "shuffle_minibatches": True,
    "num_epochs": 8,
    "num_batches_per_epoch": 8,
    "batch_size": 512,
    "lr_adaptive_max": 0.001,
    "exploration_loss_coeff": 0.005,
    "gamma": 0.98,
    "reward_scale": 1.0,
    "lr_schedule_kl_threshold": 0.016,
    "encoder_mlp_layers": (64, 64),
}


class Gymnasium(PythonSource):
    origin, library, prefix = "Gymnasium's", "gymnasium", "gymnasium:"
    takes_any_arguments = True

    def claims(self, name: str) -> bool:
        return name.startswith(self.prefix)

    def parts(self, name: str) -> tuple[str, str]:
        if not (match := _NAME.fullmatch(name)):
            raise UsageError(
                "--env must look like gymnasium:CartPole-v1, or gymnasium:MODULE:ID for an env "
                f"that a module or a .py file registers, not {name!r}."
            )
        return match[1] or "", match[2]

    def preset(self, preset: str, name: str, pipeline: str) -> Preset:
        return _SIZES | ({} if preset == "reference" else _TUNED)

    def sac_changes(self, name: str) -> Preset:
        return _SAC

    def check_exists(self, spec: EnvSpec) -> None:
        if place := self.parts(spec.name)[0]:
            reference.check_exists("--env", place, spec.folder)
        else:
            from sf_brax.envs.sources.gymnasium.making import registered

            registered(spec)

    def listing(self) -> str:
        return (
            "Gymnasium's\n"
            "  gymnasium:ID           such as gymnasium:Pendulum-v1\n"
            "  gymnasium:MODULE:ID    for an ID that a module or a .py file registers"
        )

    def shape(self, spec: EnvSpec) -> EnvShape:
        from sf_brax.envs.sources.gymnasium.making import examined

        return examined(spec).shape

    def action_map(self, spec: EnvSpec) -> ActionMap:
        from sf_brax.envs.sources.gymnasium.making import examined

        return examined(spec).action_map

    def open(
        self, spec: EnvSpec, agents: int, episode_length: int, device: torch.device
    ) -> EnvBatch:
        from sf_brax.envs.engines.python import GymnasiumEnvs

        return GymnasiumEnvs(spec, agents, episode_length, device)
