"""The supervisor holds the replay buffer's memory, so it outlives every worker."""

import json

import numpy as np
import numpy.typing as npt

from sf_brax.config.settings import Config
from sf_brax.envs.shape import EnvShape
from sf_brax.envs.specify import env_spec
from sf_brax.processes.shared_file import SharedFile
from sf_brax.runs.env_code import fingerprint
from sf_brax.settings.algorithm import algorithm_spec

_HEADER_BYTES = 64
# A row means something else once one of these has changed.
_MEANING = (
    *("env_kwargs", "action_repeat", "actor_obs", "critic_obs", "clamp_rew_obs"),
    *("action_gain", "domain_randomization", "physics"),
)
ENV_FILES = "version of the env's files"
_MEANING_OF_RETURNS = ("gamma", "return_steps", "reward_scale", "reward_clip", "value_bootstrap")


def row_size(shape: EnvShape) -> int:
    """A row has two observations, the action, the return between them, and its discount."""
    return 2 * shape.obs_size + shape.action_size + 2


def replay_bytes(config: Config, shape: EnvShape) -> int:
    has_replay = algorithm_spec(config.loss.algo).has_replay
    return 4 * row_size(shape) * config.replay.replay_size if has_replay else 0


class Replay:
    """Frame `n` has row `n % size` of this ring. A process can get it as it is spawned."""

    def __init__(self, config: Config, shape: EnvShape) -> None:
        self.size, self._row_size = config.replay.replay_size, row_size(shape)
        values = config.to_json_values()
        meaning = {name: values[name] for name in (*_MEANING, *_MEANING_OF_RETURNS)}
        meaning |= {"row_size": self._row_size, ENV_FILES: fingerprint(env_spec(config.env))}
        self.meaning = json.loads(json.dumps(meaning))
        self._file = SharedFile()
        self._file.reserve(_HEADER_BYTES + replay_bytes(config, shape))

    def map(self) -> tuple[npt.NDArray[np.int64], npt.NDArray[np.float32]]:
        """Return the number of frames ever added, as an array of one, and the rows."""
        memory = self._file.map()
        rows = np.frombuffer(memory, np.float32, offset=_HEADER_BYTES)
        return np.frombuffer(memory, np.int64, 1), rows.reshape(self.size, self._row_size)

    def close(self) -> None:
        self._file.close()
