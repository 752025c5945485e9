"""One minibatch, as the networks read it. Tensors are `[row, sample]`."""

import torch
from torch import Tensor

from sf_brax.algorithms.sac.transitions import Transitions
from sf_brax.envs.shape import EnvShape
from sf_brax.nn.actor import normalise_obs
from sf_brax.nn.layers.layer import padded
from sf_brax.nn.layout import Layout
from sf_brax.nn.network import sample_rows
from sf_brax.runs.replay import row_size


class Inputs:
    """`critic` starts with the actions. A row of ones follows each network's observations."""

    def __init__(self, layout: Layout, size: int, device: torch.device) -> None:
        actions, seen, privileged = (
            layout.action_size,
            layout.actor_obs_size,
            layout.privileged_size,
        )
        start = padded(actions + privileged + 1) if privileged else actions
        self.critic = sample_rows(padded(start + padded(seen + 1)), size, device)
        self.actor, self.actions = self.critic[start:], self.critic[:actions]
        self._layout, self._feeds = layout, [(slice(0, seen), self.actor[:seen])]
        self.actor[seen].fill_(1)
        if privileged:
            self._feeds.append((slice(seen, None), self.critic[actions:][:privileged]))
            self.critic[actions + privileged].fill_(1)

    def observe(self, obs: Tensor, transform: Tensor) -> None:
        for rows, out in self._feeds:
            normalise_obs(self._layout, transform[:, rows], out.copy_(obs[rows]), out=out)


class Replayed:
    def __init__(self, layout: Layout, shape: EnvShape, size: int, device: torch.device) -> None:
        self.size = size
        self.now, self.later = Inputs(layout, size, device), Inputs(layout, size, device)
        self.returns = sample_rows(2, size, device)  # as in `Transitions`
        self.noise = sample_rows(layout.action_size, size, device)  # for the policy's actions
        self.rows = torch.zeros(size, row_size(shape), device=device)
        self._drawn = Transitions.of(self.rows, shape)

    def unpack(self, transform: Tensor, noise: Tensor) -> None:
        """From `rows`, with `Model.input_transform`."""
        self.now.observe(self._drawn.obs, transform)
        self.later.observe(self._drawn.later_obs, transform)
        self.now.actions.copy_(self._drawn.actions)
        self.returns.copy_(self._drawn.returns)
        self.noise.copy_(noise)
