"""`make_env`'s `final_info` and `domain_randomization`."""

from typing import NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sf_brax

COUNTER = "tests.envs.test_vector_info:Counter"


class State(NamedTuple):
    obs: jax.Array
    metrics: dict
    reward: float = 0.0
    done: float = 0.0


class Counter:
    """Adds its actions up, and ends from 1 on."""

    action_size = 1

    def __init__(self, domain_randomization=False):
        self.scale = 20 if domain_randomization else 10

    def reset(self, key):
        return State(jnp.zeros(1), {"scaled": 0.0})

    def step(self, state, action):
        total = state.obs + action
        return State(total, {"scaled": self.scale * total[0]}, done=total[0] >= 1)


class GymnasiumCounter(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-9, 9, (1,))

    def reset(self, *, seed=None, options=None):
        self.total = np.zeros(1, "f")
        return self.total, {}

    def step(self, action):
        self.total = self.total + action
        return self.total, 0.0, bool(self.total[0] >= 1), False, {"scaled": 10 * self.total[0]}


@pytest.mark.skipif(not hasattr(gymnasium.vector, "AutoresetMode"), reason="an older Gymnasium")
def test_final_info_is_that_of_gymnasiums_own_vector_env():
    ours = sf_brax.make_env(COUNTER, 3, engine="xla", device="cpu")
    theirs = gymnasium.vector.SyncVectorEnv([GymnasiumCounter] * 3, autoreset_mode="SameStep")
    actions, infos = np.array([[0.25], [0.5], [1]], "f"), []
    for env in (ours, theirs):
        env.reset(seed=0)
        infos.append([env.step(actions)[-1] for _ in range(4)])
    for got, wanted in zip(*infos, strict=True):
        ended = wanted["_final_info"]
        assert got["_final_info"].tolist() == got["final_info"]["_scaled"].tolist() == list(ended)
        assert got["final_info"].keys() == wanted["final_info"].keys()
        scaled = got["final_info"]["scaled"].numpy(), wanted["final_info"]["scaled"]
        np.testing.assert_allclose(scaled[0][ended], scaled[1][ended])


@pytest.mark.parametrize(
    ("name", "arguments", "randomised", "kwargs"),
    [
        ("Go1JoystickFlatTerrain", {}, False, {}),
        ("Go1JoystickFlatTerrain", {"domain_randomization": True}, True, {}),
        ("walker2d", {"domain_randomization": False}, False, {}),
        (COUNTER, {"domain_randomization": True}, False, {"domain_randomization": True}),
    ],
)
def test_randomisation_reaches_the_env(monkeypatch, name, arguments, randomised, kwargs):
    monkeypatch.setattr("sf_brax.api.envs.open_envs", lambda spec, *rest: spec)
    monkeypatch.setattr("sf_brax.api.envs.BraxVectorEnv", lambda spec: spec)
    spec = sf_brax.make_env(name, 2, device="cpu", **arguments)
    assert (spec.domain_randomization, spec.kwargs) == (randomised, kwargs)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("walker2d", True, "only with Playground's"), ("Go1Getup", "often", "^domain_randomization")],
)
def test_randomisation_that_cannot_be_is_explained(name, value, message):
    with pytest.raises(sf_brax.UsageError, match=message):
        sf_brax.make_env(name, 2, device="cpu", domain_randomization=value)
