"""Every one of Playground's envs that needs no download."""

import pytest

from sf_brax.envs.agent import Agent
from sf_brax.envs.sources.playground.table import PUBLISHED
from sf_brax.envs.spec import EnvSpec
from tests.playground.test_assets import SELF_CONTAINED, check_meshes_do_not_matter


@pytest.mark.parametrize("name", [name for name in SELF_CONTAINED if PUBLISHED[name].assets])
def test_the_physics_does_not_depend_on_the_meshes(name, tmp_path, monkeypatch):
    check_meshes_do_not_matter(name, tmp_path, monkeypatch)


@pytest.mark.parametrize("name", SELF_CONTAINED)
def test_an_env_that_needs_no_assets_has_playgrounds_sizes(name):
    agent = Agent(EnvSpec(name, "mjx", domain_randomization=PUBLISHED[name].randomised))
    obs, shape = agent.env._template.obs, agent.shape
    if isinstance(obs, dict):
        assert obs.keys() == {"state", "privileged_state"}
        assert shape.privileged_size == obs["privileged_state"].size
    assert shape.actor_obs_size == (obs["state"] if isinstance(obs, dict) else obs).size
    assert len(shape.state_fields) < 4000
