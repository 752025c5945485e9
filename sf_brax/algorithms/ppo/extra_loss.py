"""`--extra_loss` adds the user's own term to the loss, and gives it a `Minibatch`."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sf_brax.algorithms.ppo.loss import split
from sf_brax.config import reference
from sf_brax.errors import UsageError
from sf_brax.nn.distributions import distribution_of, squashed
from sf_brax.nn.forward import Forward, Output
from sf_brax.nn.layers.own_encoder import what
from sf_brax.nn.layout import Layout
from sf_brax.nn.recurrence import Memory

log = logging.getLogger(__name__)
FLAG = "--extra_loss"


@dataclass(frozen=True)
class Minibatch:
    """The first axis of every tensor is the sample. Observations are normalised."""

    obs: Tensor  # what the actor sees
    critic_obs: Tensor  # the same, unless the env has privileged observations
    actions: Tensor
    advantages: Tensor  # standardised
    returns: Tensor  # the critic's targets
    # These carry gradients.
    features: Tensor  # the output of the actor's encoder
    outputs: Tensor  # the means (then the log deviations, if they adapt), or the logits
    log_probs: Tensor  # of `actions`
    entropy: Tensor
    values: Tensor
    policy: Callable[[Tensor], Tensor]  # the `outputs` for other observations
    encoder: nn.Module | None  # the actor's, if it is the user's
    weights: Mapping[str, Tensor]


class ExtraLoss:
    def __init__(self, name: str, layout: Layout) -> None:
        self._function, self._layout = reference.load(FLAG, name), layout
        self._has_warned = False

    def __call__(
        self, forward: Forward, x: Tensor, memory: Memory | None, output: Output, table: Tensor
    ) -> Tensor:
        """Returns the term's sum over the samples, by their weights."""
        layout = self._layout
        actor, samples = layout.towers[0], split(table, layout.action_size)
        outputs = squashed(layout, output.head)
        policy = distribution_of(layout, outputs, forward.log_std)
        batch = Minibatch(
            obs=x[:, actor.columns].float().clone(),
            critic_obs=x[:, layout.towers[-1].columns].float().clone(),
            actions=samples.actions.T.clone(),
            advantages=samples.advantage.clone(),
            returns=samples.returns.clone(),
            features=output.features,
            outputs=outputs.T,
            log_probs=policy.log_prob(samples.actions),
            entropy=policy.entropy().expand(len(x)),
            values=output.head[-1],
            policy=lambda obs: squashed(layout, forward.tower(actor, obs, memory).head).T,
            encoder=forward.own_encoder,
            weights=forward.weights,
        )
        return (samples.weight * self._checked(batch)).sum()

    def _checked(self, batch: Minibatch) -> Tensor:
        try:
            loss = self._function(batch)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise UsageError(f"{FLAG} failed with {reference.described(error)}.") from error
        if not isinstance(loss, Tensor) or loss.shape not in ((), batch.values.shape):
            raise UsageError(
                f"{FLAG} must return a tensor of shape [] or [{len(batch.values)}], the mean or "
                f"each sample's loss, not {what(loss)}."
            )
        if not loss.requires_grad and not self._has_warned:
            self._has_warned = True
            log.warning("%s returned a value without a gradient, which changes nothing.", FLAG)
        return loss
