"""Random numbers are seeded for each use."""

import numpy as np
import torch
from torch import Tensor

from sf_brax.nn import gaussian


def seeded(device: torch.device, *seed: int) -> torch.Generator:
    """Returns a generator for one use, so that there is no random state to save."""
    word = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
    return torch.Generator(device).manual_seed(int(word))


def draw_noise(actions: Tensor, log_probs: Tensor, generator: torch.Generator) -> None:
    """Fill `actions`, `[..., action, agent]`, with standard noise, and give its log density."""
    actions.normal_(generator=generator)
    torch.sum(actions.square(), -2, out=log_probs)
    log_probs.mul_(-0.5).sub_(actions.shape[-2] * gaussian.HALF_LOG_2PI)
