"""`Episodes` keeps, on the device, what the batches say of the env, whatever the algorithm."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from sf_brax.algorithms.summaries import spread
from sf_brax.envs.shape import CUT_SHORT, ENDINGS, METRICS, TOTALS, Outcome
from sf_brax.nn.ranks import Ranks
from sf_brax.runs.formats import OWN_KEY
from sf_brax.tasks import gauges


class EpisodeWindow:
    """A window holds the returns and lengths of the latest episodes."""

    def __init__(self, size: int, device: torch.device) -> None:
        self.size = size
        self.ring = torch.zeros(2, size + 1, device=device)  # the last column takes what is dropped
        self.count = torch.zeros((), dtype=torch.int64, device=device)

    def record(self, ended: Tensor, totals: Tensor) -> None:
        """`ended` is `[step]`, oldest first; `totals` is `[2, step]`: returns, then lengths."""
        numbers = self.count + ended.cumsum(0)
        kept = ended & (numbers > numbers[-1] - self.size)
        columns = torch.where(kept, (numbers - 1) % self.size, self.size)
        self.ring.scatter_(1, columns.expand(2, -1), totals)
        self.ring[:, self.size].zero_()
        self.count.copy_(numbers[-1])

    def latest(self) -> Tensor:
        """Returns the window as `[2, episode]`, on the host."""
        return self.ring[:, : min(int(self.count), self.size)].cpu()


class Episodes:
    def __init__(self, outcomes: Tensor, size: int, ranks: Ranks) -> None:
        """`outcomes` is the batch's. The latest `size` episodes are kept."""
        self._outcomes, self._ranks = outcomes, ranks
        self.window = EpisodeWindow(size, outcomes.device)
        # Agents whose physics blew up, and the batches in a row in which most did.
        self.diverged, self.failed_batches = (self.window.count.clone() for _ in range(2))

    def record(self) -> None:
        """Records the batch's episodes, which must be done once for each batch."""
        outcomes, diverged = self._outcomes, self._outcomes[:, Outcome.DIVERGED]
        is_whole = outcomes[:, Outcome.EPISODE_LENGTH] < CUT_SHORT
        ended = (outcomes[:, ENDINGS].sum(1) > 0) & is_whole
        self.window.record(ended.flatten(), outcomes[:, TOTALS].transpose(0, 1).flatten(1))
        blown_up = diverged.sum()
        self._ranks.add_up(blown_up)
        self.diverged += blown_up.long()
        self.failed_batches.add_(1).mul_(blown_up > 0.5 * diverged.numel() * self._ranks.count)

    def state_tensors(self) -> list[Tensor]:
        return [self.window.ring, self.window.count, self.diverged, self.failed_batches]

    def state(self) -> dict[str, Any]:
        counters = {
            "diverged_agents": int(self.diverged),
            "bad_physics_streak": int(self.failed_batches),
        }
        window = {"ring": self.window.ring, "count": self.window.count}
        return {"counters": counters, "episodes": window}

    def restore(self, checkpoint: Mapping[str, Any]) -> None:
        if own := checkpoint.get(OWN_KEY):
            self.diverged.fill_(own["counters"]["diverged_agents"])
        self.adopt(checkpoint)

    def adopt(self, checkpoint: Mapping[str, Any]) -> None:
        """Takes only the checkpoint's latest episodes."""
        saved = checkpoint.get(OWN_KEY, {}).get("episodes")
        if saved and saved["ring"].shape == self.window.ring.shape:
            self.window.ring.copy_(saved["ring"])
            self.window.count.copy_(saved["count"])

    def means(self, metrics: Sequence[str]) -> dict[str, Tensor]:
        """Returns the batch's mean of each of the env's own metrics, which `metrics` names."""
        return dict(zip(metrics, self._outcomes[:, METRICS].mean((0, 2)), strict=True))

    def scalars(self, means: Mapping[str, Tensor], latest: Tensor) -> dict[str, Tensor]:
        """Returns the summaries by their whole tags. `latest` has the episodes to report."""
        rewards = self._outcomes[:, Outcome.REWARD]
        scalars = {
            "train/diverged_agents": self.diverged,
            "policy_stats/avg_min_raw_reward": rewards.amin(0).mean(),
            "policy_stats/avg_max_raw_reward": rewards.amax(0).mean(),
            **{f"env/{k}": mean for k, mean in means.items() if not k.startswith(gauges.PREFIX)},
        }
        if latest.shape[1] == self.window.size:
            for tag, row in zip(("reward/reward", "len/len"), latest, strict=True):
                scalars |= spread(row.to(rewards.device), tag, tag)
        return scalars
