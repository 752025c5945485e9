"""One minibatch, as the networks read it. Tensors are `[row, sample]`."""

import torch
from torch import Tensor

from sf_brax.algorithms.sac.transitions import Transitions
from sf_brax.envs.shape import EnvShape
from sf_brax.kernel.native import NativeCall, Step
from sf_brax.nn.actor import normalise_obs
from sf_brax.nn.layers.layer import padded
from sf_brax.nn.layout import Layout
from sf_brax.nn.native.crew import Crew
from sf_brax.nn.native.gathering import gather
from sf_brax.nn.network import sample_rows
from sf_brax.runs.replay import row_size

_SPAN = 64  # samples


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
        self.feeds = [(slice(0, seen), self.actor[:seen])]  # an observation's rows, and their place
        self.actor[seen].fill_(1)
        if privileged:
            self.feeds.append((slice(seen, None), self.critic[actions:][:privileged]))
            self.critic[actions + privileged].fill_(1)


class Replayed:
    def __init__(self, layout: Layout, shape: EnvShape, size: int, device: torch.device) -> None:
        self.size, self.row_size, self._layout, self._shape = size, row_size(shape), layout, shape
        self.now, self.later = Inputs(layout, size, device), Inputs(layout, size, device)
        self.returns = sample_rows(2, size, device)  # as in `Transitions`
        # For the policy's actions. It is dense, so that one call can copy a step's noise in.
        self.noise = torch.zeros(layout.action_size, size, device=device)

    def _moves(self, rows: Tensor, transform: Tensor) -> list[tuple[Tensor, Tensor, Tensor | None]]:
        """Each part of the rows, its place, and its transform if it has one."""
        frames = Transitions.of(rows, self._shape)
        return [
            (frames.actions, self.now.actions, None),
            (frames.returns, self.returns, None),
            *(
                (obs[part], out, transform[:, part])
                for obs, inputs in [(frames.obs, self.now), (frames.later_obs, self.later)]
                for part, out in inputs.feeds
            ),
        ]

    def unpack(self, rows: Tensor, transform: Tensor) -> None:
        """One of the buffer's rows for each sample, with `Model.input_transform`."""
        for part, out, terms in self._moves(rows, transform):
            out.copy_(part)
            if terms is not None:
                normalise_obs(self._layout, terms, out, out=out)

    def bind_draw(self, rows: Tensor, order: Tensor, transform: Tensor, crew: Crew | None) -> Step:
        """A job that unpacks `rows[order]`."""
        if not crew:
            return lambda: self.unpack(rows.index_select(0, order), transform)
        moves, clipped = self._moves(rows, transform), self._layout.model.normalize_input

        def calls(hand: int, span: slice) -> list[NativeCall]:
            return [gather(x, order[span], out[:, span], terms, clipped) for x, out, terms in moves]

        return crew.share(range(self.size), _SPAN, calls)
