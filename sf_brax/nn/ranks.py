"""An update reaches the other ranks of a run through `Ranks`."""

import torch
from torch import Tensor

Moments = tuple[Tensor, Tensor, Tensor]  # mean, unbiased variance, count


class Ranks:
    """This is a run's only rank. A larger run's must all make the same calls in the same order."""

    count = 1

    def add_up(self, *tensors: Tensor) -> None:
        """Replace tensors of one dtype by their sums over the ranks."""

    def follow_first(self, *tensors: Tensor) -> None:
        """Replace tensors of one dtype by rank 0's."""

    def pooled(self, mean: Tensor, var: Tensor, count: Tensor) -> Moments:
        """Returns the moments of all ranks' samples together, from those of this rank's."""
        if self.count == 1:
            return mean, var, count
        own, centre = count.to(torch.float64), mean.double()
        total, first = own.clone(), own * centre
        second = (own - 1).clamp(min=0) * var + first * centre
        self.add_up(total, first, second)
        centre = first / total.clamp(min=1)
        spread = (second - first * centre).clamp(min=0) / (total - 1).clamp(min=1)
        return centre.to(mean.dtype), spread.to(var.dtype), total.to(count.dtype)
