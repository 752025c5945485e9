"""A velocity command is held here, and a robot's velocity is measured to compare with it."""

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from sf_brax.envs.batch import EnvBatch
from sf_brax.envs.shape import EnvShape
from sf_brax.envs.velocity import VelocityRows
from sf_brax.errors import UsageError

Command = tuple[float, ...]  # m/s forwards, m/s to the left, rad/s to the left; or empty
AXES = ("forward", "sideways", "turn")
_PLAYGROUNDS = ("lin_vel_x", "lin_vel_y", "ang_vel_yaw")
_TRIAL, _GROWTH = (0.11, 0.07, 0.13), (1.7, 2.3, 2.9)


def trained_ranges(settings: Mapping[str, Any]) -> list[list[float]]:
    """Return each axis's range, from a task's settings or Playground's, by dotted name."""
    reaches = settings.get("command_config.a", (1.0, 1.0, 1.0))
    return [
        [*map(float, settings.get(f"commands.{ours}", settings.get(theirs, (-reach, reach))))]
        for ours, theirs, reach in zip(AXES, _PLAYGROUNDS, reaches, strict=True)
    ]


def velocity_rows(shape: EnvShape) -> VelocityRows | None:
    return VelocityRows.among(shape.state_fields) if shape.command_seconds else None


class HeldCommand:
    """A held command is written into the agents' state, so their kernel stays as it is."""

    def __init__(self, envs: EnvBatch, command: Command) -> None:
        if not (rows := velocity_rows(envs.shape)):
            raise UsageError(
                "--command needs an env that follows one: a robot with a free joint, and three "
                "numbers in state.info['command'], as in Playground's joystick envs."
            )
        self._envs, self._state, self._rows = envs, envs.state.view(torch.float32), rows.command
        self._command = self._state.new_tensor(command)[:, None]

    def change(self, command: Command) -> None:
        self._command[:, 0] = torch.tensor(command)

    def hold(self, obs: Tensor) -> None:
        """Write the command before each step, also into `obs`, whatever the env has drawn."""
        rows, factors = self._shown
        obs[rows] = factors @ self._command
        self._state[self._rows] = self._command

    def _observed_under(self, command: Tensor) -> Tensor:
        """Return the observation after a trial step, which leaves the agents as they were."""
        envs, shape, kept = self._envs, self._envs.shape, self._envs.state.clone()
        sizes = shape.action_size, shape.obs_size, shape.obs_size, shape.outcome_rows
        action, obs, final_obs, outcome = map(envs.rows, sizes)
        self._state[self._rows] = command[:, None]
        envs.bind(action, obs, final_obs, outcome)()
        envs.state.copy_(kept)
        return final_obs

    @functools.cached_property
    def _shown(self) -> tuple[Tensor, Tensor]:
        """The rows of an observation that show the command, and their factors on its axes.

        Such a row grows as its axis does. An env that draws in every step shows no such growth,
        and then the entries named `command` are taken.
        """
        trial, growth = self._state.new_tensor(_TRIAL), self._state.new_tensor(_GROWTH)
        first, second = self._observed_under(trial), self._observed_under(trial * growth)
        ratios = (second / first)[:, None]  # [row, axis, agent]
        follows = torch.isclose(ratios, growth[:, None], rtol=1e-4)
        agent = int(follows.sum((0, 1)).argmax())
        factors = follows[..., agent] * first[:, agent, None].nan_to_num() / trial
        row, is_found = 0, factors.any()
        for entry in self._envs.shape.observed:
            if not is_found and entry.name == "command" and entry.size >= len(AXES):
                factors[row : row + len(AXES)] = torch.eye(len(AXES))
            row += entry.size
        rows = factors.any(1).nonzero()[:, 0]
        return rows, factors[rows]


def base_velocity(state: Tensor, rows: VelocityRows) -> Tensor:
    """Return `[3, agent]` like a command, in the base's frame. `state` is viewed as floats."""
    turn, world = state[rows.turn], state[rows.linear]
    scalar, back = turn[0], -turn[1:]
    twice = 2 * torch.linalg.cross(back, world, dim=0) / turn.square().sum(0)
    local = world + scalar * twice + torch.linalg.cross(back, twice, dim=0)
    return torch.cat([local[:2], state[rows.angular[2:]]])
