"""A slot is one block of memory for a rollout and the weights that draw it."""

import contextlib
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sf_brax.algorithms.trajectories import Table, Trajectories
from sf_brax.config.settings import Config
from sf_brax.envs.shape import EnvShape
from sf_brax.trainer.slot_table import byte_ranges, slot_table


@dataclass(frozen=True)
class Slot:
    memory: Tensor  # all of the below, as bytes
    trajectories: Trajectories
    params: Tensor
    transform: Tensor
    parameters: Tensor  # the env's
    env_state: Tensor
    rollouts: Tensor

    @classmethod
    def over(cls, table: Table, memory: Tensor) -> "Slot":
        ranges, _ = byte_ranges(table)
        views = {
            name: memory[ranges[name]].view(getattr(torch, dtype)).view(shape)
            for name, (shape, dtype) in table.items()
        }
        names = [field.name for field in dataclasses.fields(Trajectories)]
        return cls(memory, Trajectories(*[views.pop(name) for name in names]), **views)

    @classmethod
    def zeros(cls, config: Config, shape: EnvShape, device: torch.device) -> "Slot":
        table = slot_table(config, shape)
        return cls.over(table, torch.zeros(byte_ranges(table)[1], dtype=torch.uint8, device=device))

    def actor_views(self, t: int) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """Return the arguments of `Actor.act` for one step."""
        data = self.trajectories
        return data.obs[t], data.actions[t], data.log_probs[t], data.heads[t], data.states[-1]

    def sampler_state(self, fields: Sequence[str]) -> dict[str, Any]:
        """Copy the agents as this rollout has left them, for `Sampler.restore`."""
        data = self.trajectories
        tensors = {"state": self.env_state, "obs": data.obs[-1], "rollouts": self.rollouts}
        if data.states.numel():
            tensors["memory"] = data.states[-1]
        return {"fields": list(fields)} | {name: x.clone() for name, x in tensors.items()}


def on_device(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    return torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()


def synchronize(device: torch.device) -> None:
    """Return once everything queued on this device's current stream has finished."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).record_event().synchronize()
