"""Plays a walker2d's or a hopper's policy in C MuJoCo, with its constraints solved to convergence.

Only the model's file is Brax's. A return that rests on a flaw of a pipeline is lost here.
"""

import copy
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from benchmarks.stock_play import NumpyPolicy

SUBSTEPS, TIME_LIMIT = 4, 1000
_START_NOISE, _CONTROL_COST = 5e-3, 1e-3
_HEALTHY = {"walker2d": (0.8, 2, 1), "hopper": (0.7, np.inf, 0.2)}  # two heights, and an angle


@dataclass(frozen=True)
class Episode:
    total: float
    poses: np.ndarray  # the joints' positions at each step


def _episode(model: Any, policy: NumpyPolicy, noise: float, rng: np.random.Generator) -> Episode:
    data, total, poses = mujoco.MjData(model), 0.0, []
    data.qpos, data.qvel = rng.uniform(-_START_NOISE, _START_NOISE, (2, model.nq))
    standing, (low, high, lean) = model.body("torso").pos[2], _HEALTHY[policy.config["env"]]
    for _ in range(TIME_LIMIT):
        obs = np.r_[standing + data.qpos[1], data.qpos[2:], data.qvel.clip(-10, 10)]
        action, before = rng.normal(policy.mean(obs[None])[0], noise * policy.std), data.qpos[0]
        data.ctrl = action
        mujoco.mj_step(model, data, SUBSTEPS)
        speed = (data.qpos[0] - before) / (SUBSTEPS * model.opt.timestep)
        total += 1 + speed - _CONTROL_COST * np.square(action).sum()
        poses.append(data.qpos.copy())
        if not (low < standing + data.qpos[1] < high and abs(data.qpos[2]) < lean):
            break
    return Episode(total, np.array(poses))


def play(model: Any, policy: NumpyPolicy, episodes: int, sampled: bool) -> list[Episode]:
    """The episodes have Brax's reward and endings."""
    model, rng = copy.copy(model), np.random.default_rng(0)
    model.opt.iterations = 100  # MuJoCo's default; Brax's file has 4
    return [_episode(model, policy, float(sampled), rng) for _ in range(episodes)]


def mujoco_return(model: Any, policy: NumpyPolicy, episodes: int = 64) -> float:
    """This is the mean, with actions that are sampled as in training."""
    return float(np.mean([each.total for each in play(model, policy, episodes, sampled=True)]))
