"""Plays a walker2d policy in MuJoCo's own engine, with its constraints solved to convergence.

Only the model's file is Brax's. A return that rests on a flaw of a pipeline is lost here.
"""

import copy
from typing import Any

import mujoco
import numpy as np

from benchmarks.stock_play import NumpyPolicy

_SUBSTEPS, _TIME_LIMIT, _START_NOISE, _CONTROL_COST = 4, 1000, 5e-3, 1e-3


def _episode(model: Any, policy: NumpyPolicy, random: np.random.Generator) -> float:
    data, total = mujoco.MjData(model), 0.0
    data.qpos, data.qvel = random.uniform(-_START_NOISE, _START_NOISE, (2, model.nq))
    standing = model.body("torso").pos[2]
    for _ in range(_TIME_LIMIT):
        obs = np.r_[standing + data.qpos[1], data.qpos[2:], data.qvel.clip(-10, 10)]
        action, before = random.normal(policy(obs[None])[0][0], policy.std), data.qpos[0]
        data.ctrl = action
        mujoco.mj_step(model, data, _SUBSTEPS)
        speed = (data.qpos[0] - before) / (_SUBSTEPS * model.opt.timestep)
        total += 1 + speed - _CONTROL_COST * np.square(action).sum()
        if not (0.8 < standing + data.qpos[1] < 2 and abs(data.qpos[2]) < 1):
            break
    return total


def mujoco_return(model: Any, policy: NumpyPolicy, episodes: int = 64) -> float:
    """The mean, with Brax's reward and endings. Actions are sampled, as in training."""
    model, random = copy.copy(model), np.random.default_rng(0)
    model.opt.iterations = 100  # MuJoCo's default; Brax's file has 4
    return float(np.mean([_episode(model, policy, random) for _ in range(episodes)]))
