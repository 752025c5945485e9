"""This table lists a slot's tensors. It does not import torch, so the supervisor can size it."""

import math

from sf_brax.algorithms.trajectories import Table, trajectory_table
from sf_brax.config.settings import Config
from sf_brax.envs.shape import EnvShape
from sf_brax.nn.layout import Layout

_ITEM_BYTES = {"float32": 4, "int32": 4, "int64": 8}
_ALIGNMENT = 256


def slot_table(config: Config, shape: EnvShape) -> Table:
    """A slot goes to a sampler with weights, and comes back with a rollout and the env's state."""
    agents, layout = config.env.env_agents, Layout.of(config.model, shape)
    return trajectory_table(config, shape, agents) | {
        "params": ((layout.size,), "float32"),
        "transform": ((2, shape.obs_size), "float32"),
        "parameters": ((sum(len(each.values) for each in shape.parameters),), "float32"),
        "env_state": ((len(shape.state_fields), agents), "int32"),
        "rollouts": ((), "int64"),
    }


def byte_ranges(table: Table) -> tuple[dict[str, slice], int]:
    """Return where each tensor lies in a block of memory, and the block's size."""
    ranges, offset = {}, 0
    for name, (shape, dtype) in table.items():
        size = math.prod(shape) * _ITEM_BYTES[dtype]
        ranges[name] = slice(offset, offset + size)
        offset += -(-size // _ALIGNMENT) * _ALIGNMENT
    return ranges, offset
