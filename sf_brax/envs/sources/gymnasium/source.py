"""This source opens Gymnasium's envs, which are named as `gymnasium:[module:]ID`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from sf_brax.config import reference
from sf_brax.envs.shape import ActionMap, EnvShape
from sf_brax.envs.source import PythonSource
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError

if TYPE_CHECKING:
    import torch

    from sf_brax.envs.batch import EnvBatch

_NAME = re.compile(r"gymnasium:(?:([\w.]+|.+\.py):)?((?:[\w-]+/)?\w[\w.-]*)")


class Gymnasium(PythonSource):
    origin, library, prefix = "Gymnasium's", "gymnasium", "gymnasium:"
    family, takes_any_arguments = "gymnasium", True

    def claims(self, name: str) -> bool:
        return name.startswith(self.prefix)

    def parts(self, name: str) -> tuple[str, str]:
        if not (match := _NAME.fullmatch(name)):
            raise UsageError(
                "--env must look like gymnasium:CartPole-v1, or gymnasium:MODULE:ID for an env "
                f"that a module or a .py file registers, not {name!r}."
            )
        return match[1] or "", match[2]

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
        from sf_brax.envs.sources.gymnasium.batch import GymnasiumEnvs

        return GymnasiumEnvs(spec, agents, episode_length, device)
