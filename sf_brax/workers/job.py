"""What every worker of a generation is told, and the sizes that follow from it."""

import math
from dataclasses import dataclass, field
from typing import Any

from sf_brax.algorithms.trajectories import Table, trajectory_table
from sf_brax.config.rank import Rank
from sf_brax.config.registry import SAC
from sf_brax.config.settings import Config
from sf_brax.envs.prepare import PreparedEnv
from sf_brax.envs.shape import EnvShape
from sf_brax.nn.layout import Layout
from sf_brax.runs.replay import Replay, replay_bytes
from sf_brax.workers.placement import Roster

_ITEM_BYTES = {"float32": 4, "int32": 4, "int64": 8}
_ALIGNMENT = 256
_PROCESS_BYTES = 200 << 20  # what importing torch costs


@dataclass(frozen=True)
class Start:
    """Where training starts: a checkpoint to resume, one to take only weights from, or neither."""

    checkpoint: bytes | None = None
    weights_only: bool = False
    rate_was_typed: bool = False
    best: float = -1e9
    teacher: dict[str, Any] | None = None  # with `weights_only`: they are a teacher's, set up so


@dataclass(frozen=True)
class Team:
    """How a learner finds those of the other ranks."""

    rank: Rank
    prefix: str  # of this generation's keys in the store


@dataclass(frozen=True)
class Job:
    config: Config  # this policy's own
    env: PreparedEnv
    on_gpu: bool
    start: Start
    cores: int
    policy: int = 0
    team: Team | None = None
    gpu: str | None = None  # the only one that its processes see, if a machine's are shared out
    shaping: dict[str, float] = field(default_factory=dict)  # its values of the env's parameters
    replay: Replay | None = None

    @property
    def rank(self) -> int:
        return self.team.rank.index if self.team else 0

    @property
    def ranks(self) -> int:
        return self.team.rank.count if self.team else 1

    @property
    def roster(self) -> Roster:
        return Roster(self.config.placement, self.policy)

    @property
    def layout(self) -> Layout:
        return Layout.of(self.config.model, self.env.shape)


def slots_per_worker(config: Config) -> int:
    """Enough for the batches that may wait beside the one in training, which has its own copy."""
    waiting = config.placement.num_batches_to_accumulate - 1 if config.placement.async_rl else 1
    return max(1, math.ceil(waiting * config.batch.samples / config.samples_per_rollout))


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
    """Where each tensor lies in a block of memory, and the block's size."""
    ranges, offset = {}, 0
    for name, (shape, dtype) in table.items():
        size = math.prod(shape) * _ITEM_BYTES[dtype]
        ranges[name] = slice(offset, offset + size)
        offset += -(-size // _ALIGNMENT) * _ALIGNMENT
    return ranges, offset


def host_memory_needed(config: Config, shape: EnvShape, on_gpu: bool) -> int:
    """A low estimate, in bytes, for refusing sizes that cannot work."""
    # Only a process with torch can size the user's encoder.
    if config.model.custom_encoder:
        config = config.with_values({"custom_encoder": None, "encoder_mlp_layers": ()})
    workers, layout = config.placement.num_workers, Layout.of(config.model, shape)
    states = 4 * len(shape.state_fields) * config.env.env_agents * workers
    needed = _PROCESS_BYTES * len(Roster(config.placement).seats()) + 4 * (
        states + 12 * layout.size
    )
    needed += replay_bytes(config, shape)
    if on_gpu:
        return needed
    slots = byte_ranges(slot_table(config, shape))[1] * slots_per_worker(config) * workers
    batch = byte_ranges(trajectory_table(config, shape, config.batch.trajectories))[1]
    if config.loss.algo == SAC:  # an update's draws, and one minibatch
        drawn = config.sac.sgd_steps(config.batch.samples) * (shape.action_size + 2)
        return needed + slots + batch + 4 * config.batch.batch_size * (drawn + 4 * shape.obs_size)
    per_sample = layout.input_size + shape.obs_size + 5 * layout.policy_size + 16
    if config.batch.shuffle_minibatches:  # a second table, and each epoch's order
        per_sample += 2 * layout.policy_size + 8 + 2 * config.batch.num_epochs
    return needed + slots + batch + 4 * per_sample * config.batch.samples
