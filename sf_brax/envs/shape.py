"""The sizes and row names that both engines share. Tensors are `[row, agent]`."""

from dataclasses import dataclass
from enum import IntEnum

KEY_FIELDS = ("key[0]", "key[1]")


class Outcome(IntEnum):
    """What a step reports about each agent. Flags are 0 or 1. The env's metrics follow."""

    REWARD = 0
    TERMINATED = 1
    TRUNCATED = 2  # reached the time limit without terminating
    DIVERGED = 3  # the physics blew up: the step means nothing, and the agent was reset
    EPISODE_RETURN = 4  # so far, this step included
    EPISODE_LENGTH = 5


ENDINGS = slice(Outcome.TERMINATED, Outcome.DIVERGED + 1)
TOTALS = slice(Outcome.EPISODE_RETURN, Outcome.EPISODE_LENGTH + 1)
METRICS = slice(len(Outcome), None)


@dataclass(frozen=True)
class EnvShape:
    obs_size: int
    action_size: int
    state_fields: tuple[str, ...]  # a name for each 32-bit word of an agent's state
    metrics: tuple[str, ...] = ()  # the env's own scalars, such as the terms of its reward

    @property
    def outcome_rows(self) -> int:
        return len(Outcome) + len(self.metrics)
