"""One gradient on made-up samples, so that the user's code fails before training and not in it."""

import torch

from sf_brax.algorithms.ppo.autograd import Gradients
from sf_brax.algorithms.ppo.gradients import random_minibatch
from sf_brax.config import reference
from sf_brax.config.settings import Config
from sf_brax.errors import UsageError
from sf_brax.nn.layout import Layout
from sf_brax.nn.model import Model
from sf_brax.nn.recurrence import Memory

_SEQUENCES = 64


def try_own_code(config: Config, layout: Layout) -> None:
    steps = config.sequence_length
    size = min(_SEQUENCES * steps, config.batch.batch_size)
    model, whose = Model(layout, torch.device("cpu")), " and ".join(config.own_code)
    x, table = random_minibatch(model, size, torch.float32)
    memory = Memory(torch.zeros(layout.state_size, size // steps), torch.zeros(size))
    gradients = Gradients(model, config.loss, size)
    try:
        gradients.bind(x, table, memory)()
    except RuntimeError as error:
        raise UsageError(
            f"Taking a gradient with {whose} failed with {reference.described(error)}."
        ) from error
    if not (gradients.gradient.isfinite().all() and gradients.extra.isfinite()):
        raise UsageError(f"With {whose}, the loss or its gradient is NaN or infinite.")
