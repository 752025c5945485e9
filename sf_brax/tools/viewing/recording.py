"""A recording plays one agent, and keeps its pose at every step."""

import logging
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from sf_brax.envs.batch import EnvBatch
from sf_brax.policy.evaluation import envs_for, player_of
from sf_brax.policy.trained import Trained
from sf_brax.tools.viewing.clip import MAX_SECONDS, Episode
from sf_brax.tools.viewing.env_scene import EnvScene

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Length:
    """A recording ends at the first of these limits."""

    episodes: int = 1
    steps: int = sys.maxsize
    seconds: float = math.inf


@dataclass(frozen=True)
class Playback:
    """The policy that plays, and how it does."""

    trained: Trained
    on_gpu: bool
    seed: int
    deterministic: bool

    def play(
        self, envs: EnvBatch, step_seconds: float, length: Length, keep: Callable[[int], None]
    ) -> list[float]:
        """Play, and return the returns. `keep` gets the number of steps so far before each step."""

        def go_on(steps: int) -> bool:
            seconds = steps * step_seconds
            if steps >= length.steps or seconds >= length.seconds:
                return False
            if seconds >= MAX_SECONDS:
                log.warning("The replay stops at its limit, %d s.", MAX_SECONDS)
                return False
            keep(steps)
            return True

        player = player_of(self.trained, envs)
        return player.play(length.episodes, self.seed, self.deterministic, go_on).returns


def record(playback: Playback, scene: EnvScene, length: Length) -> list[Episode]:
    envs = envs_for(playback.trained, playback.on_gpu, 1)
    states = []

    def keep(steps: int) -> None:
        states.append(envs.state[:, 0].to("cpu", copy=True))

    totals = playback.play(envs, scene.step_seconds, length, keep)
    words, fields = torch.stack(states).numpy(), envs.shape.state_fields
    starts = np.flatnonzero(words[:, fields.index("steps")] == 0)[1:]
    returns = np.split(words[:, fields.index("episode_return")].view(np.float32), starts)
    for so_far, total in zip(returns, totals, strict=False):  # the last may have been cut short
        so_far[-1] = total
    return list(map(Episode, np.split(scene.poses(fields, words), starts), returns))
