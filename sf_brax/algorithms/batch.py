"""The batcher fills a batch, and an update learns from it."""

from dataclasses import dataclass, field
from typing import Any

import torch

from sf_brax.algorithms.trajectories import Trajectories, trajectory_table
from sf_brax.config.settings import Config
from sf_brax.envs.shape import EnvShape


@dataclass
class Intake:
    """An intake says how far the samplers had come when the batch was filled, for a checkpoint."""

    frames: int = 0  # collected on all ranks
    samplers: list[dict[str, Any] | None] = field(default_factory=list)  # each one's state


@dataclass(frozen=True)
class Batch(Trajectories):
    intake: Intake

    @classmethod
    def zeros(cls, config: Config, shape: EnvShape, device: torch.device) -> "Batch":
        table = trajectory_table(config, shape, config.batch.trajectories)
        tensors = {
            name: torch.zeros(size, dtype=getattr(torch, dtype), device=device)
            for name, (size, dtype) in table.items()
        }
        return cls(**tensors, intake=Intake())
