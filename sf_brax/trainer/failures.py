"""One table for all agents and ranks says where a task is hard, so that episodes start there."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from sf_brax.nn.ranks import Ranks

BINS = 4096  # an hour of clips has about one a second
_RATE = 0.05  # of a moving average over batches
_RARE = 0.02  # where this share of the episodes fails, half of the answers are places
_GOLDEN = 0.6180339887498949


class FailureTable:
    """Each bin holds the share of agents whose last episode failed there, averaged over batches.

    It stays on the device, and its sums are of whole numbers, so that it is reproducible.
    """

    def __init__(self, saved: Mapping[str, Any], device: torch.device) -> None:
        blank = torch.zeros(BINS)
        self._newest: Tensor = saved.get("newest", blank).to(device)
        self._before: Tensor = saved.get("before", blank).to(device)
        self._frames: int = saved.get("frames", -1)  # at the end of the newest's last batch

    def add(self, places: Tensor, ranks: Ranks, frames: int) -> None:
        """`places` has this rank's agents' last failures from 0 to 1, and -1 for none."""
        bins = (places * BINS).floor().clamp(-1, BINS - 1).long() + 1
        counts = places.new_zeros(BINS + 1).index_add_(0, bins, torch.ones_like(places))
        ranks.add_up(counts)
        shares = counts[1:] / counts.sum().clamp(min=1)
        self._before, self._newest = self._newest, self._newest.lerp(shares, _RATE)
        self._frames = frames

    def places(self, count: int, frames: int) -> Tensor:
        """Draw evenly spaced quantiles, for a rollout that starts at that frame. -1 is no place.

        A slot may go out before or after its last batch is added, so that batch never counts.
        """
        table = self._newest if frames > self._frames else self._before
        totals = (table.double() * 2**32).long().cumsum(0)
        shares = (torch.arange(count, device=table.device) + frames * _GOLDEN % 1) / count
        marks = (shares * (totals[-1] + _RARE * 2**32)).long()
        bins = torch.searchsorted(totals, marks, right=True)
        return torch.where(bins < BINS, (bins + 0.5) / BINS, -1.0)

    def state(self) -> dict[str, Any]:
        return {"newest": self._newest, "before": self._before, "frames": self._frames}
