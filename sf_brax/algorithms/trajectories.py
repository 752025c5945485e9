"""A table lists a trajectory's tensors. It needs no torch, so anyone can size it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from sf_brax.config.settings import Config
from sf_brax.envs.registry import source_of
from sf_brax.envs.shape import EnvShape
from sf_brax.envs.source import PythonSource
from sf_brax.nn.layout import Layout

if TYPE_CHECKING:
    from torch import Tensor

Table = dict[str, tuple[tuple[int, ...], str]]  # name: (shape, dtype)


@dataclass(frozen=True)
class Trajectories:
    """The last axis of every tensor is the agent."""

    obs: Tensor  # [time + 1, obs]
    actions: Tensor  # [time, action]
    heads: Tensor  # [time, policy + 1]: the acting policy's raw outputs and value
    log_probs: Tensor  # [time]
    outcomes: Tensor  # [time, Outcome]
    timeout_obs: Tensor  # [window, obs]: the last observation of an episode that ran out of time
    # A recurrent core's state before each sequence. The last moves on with every step.
    states: Tensor  # [sequence + 1, state]
    timeout_states: Tensor  # [window, state]: what goes with `timeout_obs`
    versions: Tensor  # the learner's SGD steps behind the acting policy


def timeout_window(config: Config) -> int:
    """An agent runs out of time at most once in this many steps, so one slot per window does."""
    if isinstance(source_of(config.env.env), PythonSource):
        return 1
    return min(-(-config.env.episode_length // config.env.action_repeat), config.batch.rollout)


def trajectory_table(config: Config, shape: EnvShape, agents: int) -> Table:
    steps, layout = config.batch.rollout, Layout.of(config.model, shape)
    windows, state = -(-steps // timeout_window(config)), layout.state_size
    floats = {
        "obs": (steps + 1, shape.obs_size),
        "actions": (steps, shape.action_size),
        "heads": (steps, layout.policy_size + 1),
        "log_probs": (steps,),
        "outcomes": (steps, shape.outcome_rows),
        "timeout_obs": (windows, shape.obs_size),
        "states": (steps // config.sequence_length + 1, state),
        "timeout_states": (windows, state),
    }
    table: Table = {name: ((*rows, agents), "float32") for name, rows in floats.items()}
    return table | {"versions": ((agents,), "int64")}
