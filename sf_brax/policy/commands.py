"""Holds a velocity command, and measures how far a robot is from the one that it has."""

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


def trained_ranges(settings: Mapping[str, Any]) -> list[list[float]]:
    """Of each axis, from a task's settings or Playground's, by dotted name."""
    reaches = settings.get("command_config.a", (1.0, 1.0, 1.0))
    return [
        [*map(float, settings.get(f"commands.{ours}", settings.get(theirs, (-reach, reach))))]
        for ours, theirs, reach in zip(AXES, _PLAYGROUNDS, reaches, strict=True)
    ]


def velocity_rows(shape: EnvShape) -> VelocityRows | None:
    return VelocityRows.among(shape.state_fields) if shape.command_seconds else None


class HeldCommand:
    """It is written into the agents' state, so their kernel stays as it is."""

    def __init__(self, envs: EnvBatch, command: Command) -> None:
        if not (rows := velocity_rows(envs.shape)):
            raise UsageError(
                "--command needs an env that follows one: a robot with a free joint, and three "
                "numbers in state.info['command'], as in Playground's joystick envs."
            )
        self._state, self._rows = envs.state.view(torch.float32), rows.command
        self._command = self._state.new_tensor(command)[:, None]

    def change(self, command: Command) -> None:
        self._command[:, 0] = torch.tensor(command)

    def hold(self, obs: Tensor) -> None:
        """Before each step. Where the env has drawn another, `obs` is corrected too."""
        drawn = self._state[self._rows]
        for (agent,) in ((drawn != self._command).any(0) & drawn.any(0)).nonzero().tolist():
            shown = (obs[:, agent].unfold(0, 3, 1) == drawn[:, agent]).all(1)
            for (first,) in shown.nonzero().tolist():
                obs[first : first + 3, agent] = self._command[:, 0]
        self._state[self._rows] = self._command


def base_velocity(state: Tensor, rows: VelocityRows) -> Tensor:
    """`[3, agent]`, as a command has it, in the base's own frame. `state` is viewed as floats."""
    turn, world = state[rows.turn], state[rows.linear]
    scalar, back = turn[0], -turn[1:]
    twice = 2 * torch.linalg.cross(back, world, dim=0) / turn.square().sum(0)
    local = world + scalar * twice + torch.linalg.cross(back, twice, dim=0)
    return torch.cat([local[:2], state[rows.angular[2:]]])
