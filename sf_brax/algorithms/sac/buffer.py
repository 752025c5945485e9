"""The learner reaches the replay buffer through this module."""

import torch
from torch import Tensor

from sf_brax.runs.replay import Replay


class ReplayBuffer:
    """On a GPU, `rows` is a copy, and new frames also go to the supervisor's memory."""

    def __init__(self, replay: Replay, device: torch.device) -> None:
        self._count, shared = replay.map()
        self._shared = torch.from_numpy(shared)
        self.rows = self._shared.to(device)

    @property
    def frames(self) -> int:
        return min(int(self._count[0]), len(self.rows))

    def add(self, rows: Tensor) -> None:
        """The count moves last, so the next learner writes over what a kill has left half done."""
        start = int(self._count[0]) % len(self.rows)
        fitting = min(len(rows), len(self.rows) - start)
        for ring in [self.rows] if self.rows is self._shared else [self.rows, self._shared]:
            ring[start : start + fitting].copy_(rows[:fitting])
            ring[: len(rows) - fitting].copy_(rows[fitting:])
        self._count += len(rows)
