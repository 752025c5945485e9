"""An off-policy learner turns its batches into rows, and keeps those in the replay buffer."""

from typing import NamedTuple

import torch
from torch import Tensor

from sf_brax.algorithms.trajectories import Trajectories
from sf_brax.config.learning import ReturnSettings
from sf_brax.envs.shape import ENDINGS, EnvShape, Outcome
from sf_brax.runs.replay import Replay


class RowLayout(NamedTuple):
    """A row's parts start at these columns."""

    obs: int
    later_obs: int
    actions: int
    returns: int  # the rewards until `later_obs`, then the discount on its value

    @classmethod
    def of(cls, shape: EnvShape) -> "RowLayout":
        return cls(0, shape.obs_size, 2 * shape.obs_size, 2 * shape.obs_size + shape.action_size)


def replay_rows(batch: Trajectories, settings: ReturnSettings, steps: int, window: int) -> Tensor:
    """Returns `[frame, number]`. A return sums `steps` rewards, or ends with episode or rollout.

    A step that blew up has no row, and no return reaches into it. `window` is `timeout_window`.
    """
    outcomes = batch.outcomes.transpose(0, 1)[:, :, None]  # each is `[time, 1, agent]`
    truncated, is_sound = outcomes[Outcome.TRUNCATED], outcomes[Outcome.DIVERGED] == 0
    ended = outcomes[ENDINGS].sum(0)
    final_obs = batch.timeout_obs.repeat_interleave(window, 0)[: len(ended)]
    next_obs = torch.where(truncated > 0, final_obs, batch.obs[1:])
    bound = settings.reward_clip
    reward = (outcomes[Outcome.REWARD] * settings.reward_scale).clamp(-bound, bound)
    gamma = settings.gamma * (1 - ended + truncated * settings.value_bootstrap)
    goes_on = (ended[:-1] == 0) & is_sound[1:]
    later_obs, total, discount = next_obs.clone(), reward.clone(), gamma.clone()
    for _ in range(1, steps):  # each frame takes on the next one's return
        later_obs[:-1] = torch.where(goes_on, later_obs[1:], next_obs[:-1])
        total[:-1] = reward[:-1] + gamma[:-1] * total[1:] * goes_on
        discount[:-1] = gamma[:-1] * torch.where(goes_on, discount[1:], 1)
    rows = torch.cat([batch.obs[:-1], later_obs, batch.actions, total, discount], 1)
    return rows.transpose(1, 2)[is_sound[:, 0]]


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
