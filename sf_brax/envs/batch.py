"""The interface of a batch of agents. Every tensor is `[row, agent]`."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from sf_brax.config.told import PLAYING, TURN
from sf_brax.envs.parameters import Values, in_order
from sf_brax.envs.shape import (
    CUT_SHORT,
    FIRST_PARAMETER,
    KEY_FIELDS,
    STEPS_FIELD,
    EnvShape,
    Restart,
)
from sf_brax.envs.stored_state import rows_in_stored


class EnvBatch:
    """Agents reset themselves in the step that ends their episode, from a fresh random start."""

    engine: str
    description: str
    capturable: bool  # whether a CUDA graph can hold a step

    def __init__(
        self, shape: EnvShape, agents: int, episode_length: int, device: torch.device
    ) -> None:
        self.shape, self.agents, self.device = shape, agents, device
        # Rows a power of two apart would all fall in the same cache sets.
        size = len(shape.state_fields), agents + 32
        self.state = torch.zeros(size, dtype=torch.int32, device=device)[:, :agents]
        self.controls = torch.from_numpy(shape.controls(episode_length)).to(device)
        self._told: Values = {}

    @property
    def parameters(self) -> Tensor:
        """The parameters' numbers, which every later step reads, and which may be written."""
        count = sum(len(parameter.values) for parameter in self.shape.parameters)
        return self.controls[FIRST_PARAMETER : FIRST_PARAMETER + count].view(torch.float32)

    def set_parameters(self, changed: Values) -> None:
        """Set these parameters, and put the others back to the values that the env began with."""
        self.parameters.copy_(torch.tensor(in_order(self.shape, changed | self._told)))

    def set_playing(self) -> None:
        """Tell a task that it is played from now on. Its parts then get the time that they need."""
        self._told = {PLAYING: (1.0,)}
        self.parameters[self.shape.span_of(PLAYING)] = 1
        if self.shape.parts:
            self.controls[0] = max(part.steps for part in self.shape.parts)

    def take_turns(self, obs: Tensor) -> None:
        """After a seeded reset, start each agent on the next of the task's parts."""
        for kept, row in zip(self.shape.lasting, self.shape.rows_of_lasting(), strict=True):
            if kept.label == TURN:
                self.state[row] = torch.arange(self.agents)
                obs.copy_(self.reset(None))

    def bind(
        self, action: Tensor, obs: Tensor, final_obs: Tensor, outcome: Tensor
    ) -> Callable[[], None]:
        """Return a call that steps every agent with `action`, and fills the other three."""
        raise NotImplementedError

    def close(self) -> None:
        """Give back what the envs hold outside this process."""

    def rows(self, count: int) -> Tensor:
        return torch.zeros(count, self.agents, device=self.device)

    def reset(self, seed: Sequence[int] | None) -> Tensor:
        """Start new episodes and return their observations.

        Without a seed, the random streams and what lasts between episodes go on.
        """
        if seed is not None:
            keys = np.random.default_rng(seed).integers(-(2**31), 2**31, (self.agents, 2), np.int32)
            for name, words in zip(KEY_FIELDS, torch.from_numpy(keys).T, strict=True):
                if name in self.shape.state_fields:  # a kernel drops a key that nothing draws from
                    self.state[self.shape.state_fields.index(name)] = words
        obs, unused = self.rows(self.shape.obs_size), self.rows(self.shape.obs_size)
        self.controls[1] = Restart.EPISODES if seed is None else Restart.AFRESH
        self.bind(
            self.rows(self.shape.action_size), obs, unused, self.rows(self.shape.outcome_rows)
        )()
        self.controls[1] = Restart.NO
        return obs

    def cut_short(self, agents: Tensor) -> None:
        """Make the marked agents run out of time in their next step, unless Python steps them."""
        if STEPS_FIELD in self.shape.state_fields:
            steps = self.state[self.shape.state_fields.index(STEPS_FIELD)]
            steps.masked_fill_(agents.to(self.device), CUT_SHORT)

    def restore(self, fields: Sequence[str], state: Tensor) -> bool:
        """Take over a saved state by field name, if it has every field and as many agents."""
        rows = rows_in_stored(self.shape.state_fields, fields)
        if state.shape[1] != self.agents or rows is None:
            return False
        self.state.copy_(torch.cat([state, torch.zeros_like(state[:1])])[rows])
        return True
