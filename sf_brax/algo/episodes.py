"""The returns and lengths of the latest episodes, kept on the device."""

import torch
from torch import Tensor


class EpisodeWindow:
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
        """`[2, episode]`, on the host."""
        return self.ring[:, : min(int(self.count), self.size)].cpu()
