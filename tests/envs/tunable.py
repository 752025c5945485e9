"""Small envs of a user's with parameters, curricula and configs."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tests.envs.toys import Homing


class Weighted(Homing):
    """Uses each of its floats in another way."""

    def __init__(
        self,
        speed=0.25,
        start=(-1.0, 1.0),
        weights={"near": 1.0, "calm": 0.0},  # noqa: B006
        gains=[1.0, 0.5],  # noqa: B006
        bonus=0.0,
        angle=0.0,
        drag=1.0,
        ticks=1,
        unread=0.5,
    ):
        assert isinstance(speed, float)
        self.speed, self.start, self.weights = 2 * speed / 2, start, weights
        self.gains, self.bonus, self.ticks = jnp.tanh(jnp.array(gains)), bonus, ticks
        self.wind, self.drag = math.sin(angle), np.ones(2)
        view = self.drag[:1]
        view *= drag

    def reset(self, key):
        place = jax.random.uniform(key, (2,), minval=self.start[0], maxval=self.start[1])
        return super().reset(key)._replace(obs=place)

    def step(self, state, action):
        for _ in range(self.ticks):
            state = super().step(state, self.gains * action * self.drag + self.wind)
        reward = self.weights["near"] * state.reward - self.weights["calm"] * jnp.sum(action**2)
        return state._replace(reward=reward + self.bonus if self.bonus > 0 else reward)


class Picky(Homing):
    def __init__(self, speed=0.25):
        self.speed = {float: speed}[type(speed)]


class Climb(NamedTuple):
    obs: jax.Array
    reward: float
    done: float
    metrics: dict


class Ladder:
    """An episode at level n ends after n + 1 steps. It observes its level, and earns `pay`."""

    action_size = 1
    lasting = {"level": 0, "luck": [0.0, 0.0]}
    training_progress = 0.0

    def __init__(self, pay=1.0, span=(0.0, 1.0), top=5):
        self.pay, self.span, self.top = pay, span, top

    def reset(self, key, lasting):
        draw = jax.random.uniform(key, minval=self.span[0], maxval=self.span[1])
        metrics = {"progress": 0.0, "paid": 0.0, "height": 0.0}
        return Climb(jnp.array([lasting["level"], 0.0, draw]), 0.0, 0.0, metrics)

    def step(self, state, action):
        obs = state.obs + jnp.array([0, 1, 0]) + jnp.where(action[0] > 1e6, jnp.nan, 0)
        metrics = {"progress": self.training_progress, "paid": self.pay, "height": obs[0]}
        return Climb(obs, self.pay - 0.01 * action[0] ** 2, obs[1] > obs[0], metrics)

    def after_episode(self, state, lasting):
        level = jnp.minimum(lasting["level"] + 1, self.top)
        return {"level": level, "luck": lasting["luck"] + jnp.array([state.obs[2], 1])}


def _ladder(**changes):
    return type("Broken", (Ladder,), changes)


Forgetful = _ladder(after_episode=None)
Renames = _ladder(after_episode=lambda self, state, lasting: {"stage": 1})
Halves = _ladder(after_episode=lambda self, state, kept: kept | {"level": kept["level"] / 2})
Widens = _ladder(after_episode=lambda self, state, kept: kept | {"level": jnp.zeros(3, int)})
Impatient = _ladder(step=lambda self, state, action: state if self.training_progress < 1 else None)
Misspelt = _ladder(preset={"gama": 0.9})
Meddling = _ladder(preset={"train_dir": "/"})
Reckless = _ladder(preset={"gamma": 7})


class Flat(Homing):
    preset = {"gamma": 0.9, "episode_length": 30, "batch_size": 96}

    def seen(self, place):
        return {"state": {"place": place}, "privileged_state": {"place": place, "z": place[:1]}}

    def reset(self, key):
        state = super().reset(key)
        return state._replace(obs=self.seen(state.obs))

    def step(self, state, action):
        state = super().step(state._replace(obs=state.obs["state"]["place"]), action)
        return state._replace(obs=self.seen(state.obs))


class Rough(Flat):
    def seen(self, place):
        scan = {"heights": 7 + 0.01 * jnp.sin(place)}
        return {group: entries | scan for group, entries in super().seen(place).items()}
