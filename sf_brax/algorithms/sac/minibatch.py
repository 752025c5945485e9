"""A minibatch holds samples as the networks read them. Tensors are `[row, sample]`."""

import torch
from torch import Tensor

from sf_brax.algorithms.replay import RowLayout
from sf_brax.envs.shape import EnvShape
from sf_brax.kernel.native import Step
from sf_brax.nn.backend.interface import Backend, Move
from sf_brax.nn.layers.layer import padded
from sf_brax.nn.layout import Layout
from sf_brax.nn.network import sample_rows
from sf_brax.runs.replay import row_size


class Inputs:
    """`critic` starts with the actions. A row of ones follows each network's observations."""

    def __init__(self, layout: Layout, size: int, device: torch.device) -> None:
        actions, privileged = layout.action_size, layout.privileged_size
        seen = layout.actor_obs_size
        start = padded(actions + privileged + 1) if privileged else actions
        self.critic = sample_rows(padded(start + padded(seen + 1)), size, device)
        self.actor, self.actions = self.critic[start:], self.critic[:actions]
        self.feeds = [(0, self.actor[:seen])]  # the first of an observation's rows, and their place
        self.actor[seen].fill_(1)
        if privileged:
            self.feeds.append((seen, self.critic[actions:][:privileged]))
            self.critic[actions + privileged].fill_(1)


class Minibatch:
    def __init__(self, layout: Layout, shape: EnvShape, size: int, backend: Backend) -> None:
        self.size, self.row_size, self.backend = size, row_size(shape), backend
        self.columns, self._layout, device = RowLayout.of(shape), layout, backend.device
        self.now, self.later = Inputs(layout, size, device), Inputs(layout, size, device)
        self.returns = sample_rows(2, size, device)  # as in `RowLayout`
        # For the policy's actions. It is dense, so that one call can copy a step's noise in.
        self.noise = torch.zeros(layout.action_size, size, device=device)

    def bind_draw(self, rows: Tensor, order: Tensor, transform: Tensor) -> Step:
        """The step unpacks the buffer's `rows[order]`, through `Model.input_transform`."""
        at = self.columns
        moves: list[Move] = [(at.actions, self.now.actions, None), (at.returns, self.returns, None)]
        for start, inputs in [(at.obs, self.now), (at.later_obs, self.later)]:
            moves += [(start + k, out, transform[:, k : k + len(out)]) for k, out in inputs.feeds]
        return self.backend.gather(self._layout, rows, order, moves)
