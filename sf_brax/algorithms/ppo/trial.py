"""These trials take one gradient on made-up samples, so that nothing fails later, in training."""

import torch
from torch import Tensor

from sf_brax.algorithms.checking import Pairs, by_layer, hold_kinks, restored
from sf_brax.algorithms.ppo.autograd import Gradients
from sf_brax.algorithms.ppo.gradients import FusedGradients
from sf_brax.algorithms.ppo.loss import coefficients, loss_terms, split, table_rows
from sf_brax.config import reference
from sf_brax.config.settings import Config
from sf_brax.errors import UsageError
from sf_brax.hardware.threads import Threads
from sf_brax.nn.backend.torch_backend import TorchBackend
from sf_brax.nn.distributions import distribution_of, squashed
from sf_brax.nn.forward import Forward
from sf_brax.nn.layout import Layout
from sf_brax.nn.model import Model, initial_params
from sf_brax.nn.passes import input_rows
from sf_brax.nn.recurrence import Memory

_SEQUENCES = 64
_CHECKED_SAMPLES = 512


def random_memory(layout: Layout, size: int, steps: int) -> Memory:
    """Returns seeded states on the CPU, for sequences in which now and then an episode ends."""
    generator = torch.Generator().manual_seed(1)
    starts = 0.3 * torch.randn(layout.state_size, size // steps, generator=generator)
    return Memory(starts, (torch.rand(size, generator=generator) < 0.1).float())


def random_minibatch(
    model: Model, size: int, dtype: torch.dtype, memory: Memory | None = None
) -> tuple[Tensor, Tensor]:
    """Returns seeded samples near the model's policy, of which only some are clipped."""
    layout, generator = model.layout, torch.Generator().manual_seed(0)
    x = input_rows(layout, size, dtype, torch.device("cpu"))
    for rows, columns in layout.feeds:
        x[:, columns] = torch.randn(size, rows.stop - rows.start, generator=generator)
    params = model.params.cpu()
    memory = memory or Memory(torch.zeros(layout.state_size, size))
    head, log_std = Forward(layout, params)(x, memory).head, layout.log_std(params)
    table = torch.randn(
        table_rows(layout.action_size, layout.policy_size), size, generator=generator
    )
    samples, outputs = split(table, layout.action_size), squashed(layout, head)
    samples.actions.copy_(distribution_of(layout, outputs, log_std).sample(samples.actions))
    samples.old_outputs.mul_(0.1 * log_std.exp()[:, None] if len(log_std) else 0.1).add_(outputs)
    old_policy = distribution_of(layout, samples.old_outputs, log_std)
    samples.old_log_prob.copy_(old_policy.log_prob(samples.actions))
    samples.importance.mul_(0.1).exp_()
    samples.old_value.add_(head[-1])
    samples.weight.fill_(1 / size)
    return x.to(model.params.device), table.to(model.params.device)


def against_autograd(fused: FusedGradients) -> Pairs:
    """Yields the head, the terms and each layer's gradient, with autograd's.

    The weights are fresh, so that the check is repeatable. Autograd takes the loss at the fused
    path's own head, so that rounding puts no sample on the other side of a clip.
    """
    model, layout, settings = fused.model, fused.model.layout, fused.settings
    size = min(-(-_CHECKED_SAMPLES // fused.steps) * fused.steps, fused.head.shape[1])
    memory = random_memory(layout, size, fused.steps) if layout.state_size else None
    gradient = torch.zeros_like(model.params)
    with restored(model.params), torch.enable_grad():
        hold_kinks(layout.towers, model.params.copy_(initial_params(layout, seed=0)))
        old_log_std = fused.old_log_std.copy_(layout.log_std(model.params))
        x, table = random_minibatch(model, size, fused.passes.dtype, memory)
        got_terms, got_head = fused.bind(x, table, memory)(), fused.head[:, :size]
        forward = Forward(layout, model.params, differentiable=True)
        head = forward(x, memory).head
        as_fused = got_head + (head - head.detach())
        terms = loss_terms(layout, as_fused, forward.log_std, old_log_std, table, settings)
        weighted = [x * term for x, term in zip(coefficients(settings), terms, strict=True)]
        forward.add_gradient(torch.stack(weighted).sum(), layout.pieces(gradient))
    yield from [(got_head, head.detach()), (got_terms, torch.stack(terms).detach())]
    yield layout.log_std(fused.gradient), layout.log_std(gradient)
    got, wanted = (by_layer(layout.towers, x) for x in (fused.gradient, gradient))
    yield from zip(got, wanted, strict=True)


def try_own_code(config: Config, layout: Layout) -> None:
    steps = config.sequence_length
    size = min(_SEQUENCES * steps, config.batch.batch_size)
    model, whose = Model(layout, torch.device("cpu")), " and ".join(config.own_code)
    x, table = random_minibatch(model, size, torch.float32)
    memory = random_memory(layout, size, steps)
    gradients = Gradients(model, config.loss, size, TorchBackend(model.params.device, Threads()))
    try:
        gradients.bind(x, table, memory)()
    except RuntimeError as error:
        raise UsageError(
            f"Taking a gradient with {whose} failed with {reference.described(error)}."
        ) from error
    if not (gradients.gradient.isfinite().all() and gradients.extra.isfinite()):
        raise UsageError(f"With {whose}, the loss or its gradient is NaN or infinite.")
