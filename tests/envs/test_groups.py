"""Named groups of observations, and which network reads which."""

import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import sf_brax
from sf_brax.envs import observation
from sf_brax.envs.sources.gymnasium.spaces import Spaces
from sf_brax.envs.spec import EnvSpec

OBS = {
    "z": jnp.ones(2),
    "privileged_state": jnp.full(3, 2.0),
    "a": {"tilt": jnp.int32(5), "rate": jnp.full(2, 4.0)},
}


def spec(**named):
    return EnvSpec("ant", "spring", **named)


@pytest.mark.parametrize(
    ("named", "actor", "critic", "flat"),
    [
        ({}, "a/rate a/tilt z", "privileged_state", [4, 4, 5, 1, 1, 2, 2, 2]),
        ({"actor_obs": ("z",)}, "z", "privileged_state", [1, 1, 2, 2, 2]),
        ({"actor_obs": ("z",), "critic_obs": ("z",)}, "z", "", [1, 1]),
        (
            {"critic_obs": ("z", "a")},
            "a/rate a/tilt z",
            "z a/rate a/tilt",
            [4, 4, 5, 1, 1, 1, 1, 4, 4, 5],
        ),
    ],
)
def test_each_network_gets_the_groups_that_it_names(named, actor, critic, flat):
    sides = observation.described(OBS, spec(**named))
    assert [" ".join(map(str, side)) for side in sides] == [actor, critic]
    assert observation.flat(OBS, (*sides[0], *sides[1])).tolist() == flat


@pytest.mark.parametrize(
    ("obs", "named", "message"),
    [
        ({"pixels": np.zeros((4, 4))}, {}, r"its entry 'pixels' is of shape \(4, 4\)"),
        ({"state": {"too": {"deep": np.zeros(2)}}}, {}, "its entry 'state/too' is a dict"),
        ({"privileged_state": np.zeros(2)}, {}, "the actor observes nothing"),
        (np.zeros(()), {}, r"it is of shape \(\)"),
        (np.zeros(2), {"actor_obs": ("stat",)}, "--actor_obs: .* Did you mean state"),
        (OBS, {"critic_obs": ("z", "z")}, "--critic_obs names z twice"),
    ],
)
def test_an_unusable_observation_is_explained(obs, named, message):
    with pytest.raises(sf_brax.UsageError, match=message):
        observation.described(obs, spec(**named))


def test_a_gymnasium_dictionary_has_groups_too():
    space = spaces.Dict({"gear": spaces.Discrete(3), "speed": spaces.Box(-9, 9, (2,))})
    named = spec(actor_obs=("speed",), critic_obs=("speed", "gear"))
    chosen, obs = Spaces(named, space, spaces.Discrete(2)), {"gear": 1, "speed": np.array([7, 8.0])}
    assert chosen.flat(obs).tolist() == [7, 8, 7, 8, 0, 1, 0]
    assert chosen.shape.groups() == (["speed"], ["speed", "gear"])
    whole = Spaces(spec(), space, spaces.Discrete(2))
    assert whole.flat(obs).tolist() == spaces.flatten(space, obs).tolist()
