"""The replay buffer's memory. The supervisor holds it, so it outlives every worker."""

import json

import numpy as np
import numpy.typing as npt

from sf_brax.config.registry import SAC
from sf_brax.config.settings import Config
from sf_brax.envs.shape import EnvShape
from sf_brax.envs.spec import EnvSpec
from sf_brax.processes.shared_file import SharedFile
from sf_brax.runs.env_code import fingerprint

_HEADER_BYTES = 64
# A row means something else once one of these has changed.
_MEANING = (
    *("env_kwargs", "action_repeat", "actor_obs", "critic_obs", "clamp_rew_obs"),
    *("action_gain", "domain_randomization", "physics"),
)
ENV_FILES = "version of the env's files"
_MEANING_OF_RETURNS = ("gamma", "return_steps", "reward_scale", "reward_clip", "value_bootstrap")


def row_size(shape: EnvShape) -> int:
    """The observation and a later one, the action, the return between them, and its discount."""
    return 2 * shape.obs_size + shape.action_size + 2


def replay_bytes(config: Config, shape: EnvShape) -> int:
    return 4 * row_size(shape) * config.sac.replay_size if config.loss.algo == SAC else 0


class Replay:
    """A ring, in which frame `n` has row `n % size`. A process can get it as it is spawned."""

    def __init__(self, config: Config, shape: EnvShape) -> None:
        self.size, self._row_size = config.sac.replay_size, row_size(shape)
        values = config.to_json_values()
        meaning = {name: values[name] for name in (*_MEANING, *_MEANING_OF_RETURNS)}
        meaning |= {"row_size": self._row_size, ENV_FILES: fingerprint(EnvSpec.of(config.env))}
        self.meaning = json.loads(json.dumps(meaning))
        self._file = SharedFile()
        self._file.reserve(_HEADER_BYTES + replay_bytes(config, shape))

    def map(self) -> tuple[npt.NDArray[np.int64], npt.NDArray[np.float32]]:
        """The number of frames ever added, as an array of one, and the rows."""
        memory = self._file.map()
        rows = np.frombuffer(memory, np.float32, offset=_HEADER_BYTES)
        return np.frombuffer(memory, np.int64, 1), rows.reshape(self.size, self._row_size)

    def close(self) -> None:
        self._file.close()
