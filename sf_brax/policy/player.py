"""A player plays a policy for a fixed number of episodes, on agents of its own."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from sf_brax.envs.batch import EnvBatch
from sf_brax.envs.shape import ENDINGS, TOTALS
from sf_brax.hardware.threads import Threads
from sf_brax.nn.actor import Actor
from sf_brax.nn.model import Model
from sf_brax.nn.randomness import draw_noise, seeded
from sf_brax.policy.commands import Command, HeldCommand


@dataclass(frozen=True)
class Played:
    returns: list[float]
    lengths: list[float]
    frames: int  # steps of all agents, those that had played their share included


class Watcher:
    """A watcher hears of each step. The tensors are `[row, agent]`, and are used again."""

    def before(self, obs: Tensor, actions: Tensor) -> None: ...

    def after(self, outcome: Tensor, ended: Tensor) -> None: ...


class Player:
    def __init__(
        self, envs: EnvBatch, model: Model, threads: Threads, command: Command = ()
    ) -> None:
        """Make a player that reads `model` afresh at every `play`."""
        self._envs, self._model, shape = envs, model, envs.shape
        envs.set_playing()
        self._command = HeldCommand(envs, command) if command else None
        self._actor = Actor(model.layout, envs.agents, envs.device, threads, critic=False)
        self._obs, self._actions = envs.rows(shape.obs_size), envs.rows(shape.action_size)
        self._head, self._log_probs = envs.rows(model.layout.policy_size + 1), envs.rows(1)[0]
        self._state = envs.rows(model.layout.state_size)
        self._outcome = envs.rows(shape.outcome_rows)
        self._step = envs.bind(self._actions, self._obs, self._obs.clone(), self._outcome)

    def reload(self) -> None:
        """Take the model's weights now, in the middle of a `play`."""
        self._actor.load(self._model.params, self._model.input_transform())

    def steer(self, command: Command) -> None:
        """Change the command that is held, if one is."""
        if self._command:
            self._command.change(command)

    def _hold_command(self) -> None:
        if self._command:
            self._command.hold(self._obs)

    def play(
        self,
        episodes: int,
        seed: int,
        deterministic: bool,
        go_on: Callable[[int], bool],
        watcher: Watcher | None = None,
    ) -> Played:
        """Each agent plays its own share of the episodes, so short ones are not favoured.

        `go_on` is asked before each step, with the number of steps so far.
        """
        agents, device = self._envs.agents, self._envs.device
        self.reload()
        self._obs.copy_(self._envs.reset([seed]))
        self._envs.take_turns(self._obs)
        self._hold_command()
        self._state.zero_()
        generator, steps, watcher = seeded(device, seed), 0, watcher or Watcher()
        owed = episodes // agents + (torch.arange(agents, device=device) < episodes % agents)
        returns: list[float] = []
        lengths: list[float] = []
        while len(returns) < episodes and go_on(steps):
            self._hold_command()  # `go_on` may have changed it
            if deterministic:
                self._actions.copy_(self._actor.likeliest(self._obs, self._state))
            else:
                draw_noise(self._actions, self._log_probs, generator)
                self._actor.act(self._obs, self._actions, self._log_probs, self._head, self._state)
            watcher.before(self._obs, self._actions)
            self._step()
            self._hold_command()  # or a replay would show what the env has drawn, for a step
            ended = self._outcome[ENDINGS].any(0)
            watcher.after(self._outcome, ended)
            self._state.masked_fill_(ended, 0)
            counted = ended & (owed > 0)
            owed -= counted.long()
            new_returns, new_lengths = self._outcome[TOTALS, counted].tolist()
            returns += new_returns
            lengths += new_lengths
            steps += 1
        return Played(returns, lengths, steps * agents)
