"""A tally keeps how each agent's latest episode went: a fall, its length, and the task's measures.

Each agent counts once. The latest episodes to end would not do: agents that start together reach
the time limit together, and between those waves only the failures end.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from sf_brax.config.settings import Config
from sf_brax.envs.shape import CUT_SHORT, ENDINGS, EnvShape, Outcome
from sf_brax.runs import measures

_LOWEST = torch.finfo(torch.float32).min
_ENDED_BY = Outcome.TERMINATED, Outcome.DIVERGED, Outcome.EPISODE_LENGTH


class Tally:
    """It works on fixed buffers and reads nothing back, so a CUDA graph can hold `record`."""

    def __init__(self, config: Config, shape: EnvShape, outcomes: Tensor) -> None:
        """`outcomes` is the batch's."""
        self._outcomes, self._measures = outcomes, measures.measures_of(shape)
        self._width, self._repeat = config.env.env_agents, config.env.action_repeat
        device, count = outcomes.device, len(self._measures)
        agents = config.placement.num_workers * self._width
        self._agents = torch.arange(agents, device=device)
        self._owners = torch.arange(outcomes.shape[2], device=device) % agents  # of each column
        self._times = torch.arange(len(outcomes), dtype=torch.float32, device=device)[:, None]
        rows = [len(Outcome) + shape.metrics.index(x.name) for x in self._measures]
        self._rows = torch.tensor([*map(int, _ENDED_BY), *rows], device=device)
        self._successes = [k for k, x in enumerate(self._measures) if measures.is_success(x.name)]
        # Of the episode under way: its steps, each measure's sum, and each one's peak.
        self._open = outcomes.new_zeros(1 + 2 * count, agents)
        self._open[1 + count :] = _LOWEST
        # Of the one before: whether there is one, whether it fell, its length, and its measures.
        self._latest = outcomes.new_zeros(3 + count, agents)

    def assign(self, column: int, agent: int, count: int) -> None:
        """Note whose trajectories fill the batch from that column on."""
        self._owners.narrow(0, column, count).copy_(self._agents.narrow(0, agent, count))

    def record(self) -> None:
        """Take in the batch. No agent is twice among as many columns in a row as a sampler has."""
        parts = torch.split(self._outcomes, self._width, 2), torch.split(self._owners, self._width)
        for outcomes, owners in zip(*parts, strict=True):
            self._record(outcomes, owners)

    def _record(self, outcomes: Tensor, owners: Tensor) -> None:
        ends = outcomes[:, ENDINGS].amax(1) * (self._times + 1)  # steps from 1, and 0 for no end
        last = ends.amax(0)
        step = (last - 1).clamp(min=0).long().expand(1, outcomes.shape[1], -1)
        final = outcomes.gather(0, step)[0].index_select(0, self._rows)
        (terminated, diverged, length), values = final[:3], final[3:].nan_to_num(0, 0, 0)
        if self._measures:
            values = self._over_episode(outcomes, owners, ends, values)
        for row in self._successes:
            terminated = terminated * (values[row] <= 0)
        is_whole = (length < CUT_SHORT).float()
        ended = torch.cat([torch.stack([is_whole, terminated + diverged, length]), values])
        kept = self._latest.index_select(1, owners)
        self._latest.index_copy_(1, owners, ended.where(last > 0, kept))

    def _over_episode(self, outcomes: Tensor, owners: Tensor, ends: Tensor, last: Tensor) -> Tensor:
        """Return the measures of each column's last episode to end, and carry on its open one."""
        values = outcomes.index_select(1, self._rows[3:]).nan_to_num(0, 0, 0)
        count, stop = len(self._measures), ends.amax(0)
        start = ends.where(ends < stop, 0).amax(0)
        carried = self._open.index_select(1, owners)
        goes_on = outcomes[0, Outcome.EPISODE_LENGTH] > self._repeat

        def totals(within: Tensor, from_before: Tensor) -> Tensor:
            within, from_before = within[:, None], from_before & goes_on
            sums = torch.cat([within.float().sum(0), values.where(within, 0).sum(0)])
            sums += carried[: 1 + count].where(from_before, 0)
            peaks = values.where(within, _LOWEST).amax(0)
            return torch.cat([sums, peaks.maximum(carried[-count:].where(from_before, _LOWEST))])

        closed = totals((self._times >= start) & (self._times < stop), start == 0)
        self._open.index_copy_(1, owners, totals(self._times >= stop, stop == 0))
        means = closed[1 : 1 + count] / closed[0].clamp(min=1)
        over = {"mean": means, "max": closed[-count:], "last": last}
        return torch.stack([over[x.over][row] for row, x in enumerate(self._measures)])

    def state_tensors(self) -> list[Tensor]:
        return [self._open, self._latest]

    def _meaning(self) -> list[str]:
        return [f"{x.over} {x.name}" for x in self._measures]

    def state(self) -> dict[str, Any]:
        return {"measures": self._meaning(), "open": self._open, "latest": self._latest}

    def restore(self, saved: Mapping[str, Any]) -> None:
        """Go on from a checkpoint's tally, if it has the same agents and measures."""
        if saved.get("measures") == self._meaning() and saved["open"].shape == self._open.shape:
            self._open.copy_(saved["open"])
            self._latest.copy_(saved["latest"])

    def scalars(self) -> dict[str, float]:
        latest = self._latest.cpu().double()
        known = latest[1:, latest[0] > 0]
        for row in self._successes:
            known[2 + row] = known[2 + row] > 0
        tags = [measures.FALLS, measures.LENGTH, *map(measures.tag_of, self._measures)]
        return dict(zip(tags, known.mean(1).tolist(), strict=True)) if known.numel() else {}
