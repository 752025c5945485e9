"""Envs that leave their key, their action or parts of their state unused: fused against XLA."""

import pytest
import torch

import sf_brax
from tests.envs import generated


def play(name, engine, **kwargs):
    envs = sf_brax.make_env(name, 5, engine=engine, episode_length=4, **kwargs)
    generator, seen = torch.Generator().manual_seed(0), [envs.reset(seed=1)[0].clone()]
    for _ in range(9):
        action = torch.rand(envs.action_space.shape, generator=generator) * 2 - 1
        seen += [x.clone() for x in envs.step(action)[:4]]
    return [*seen, envs.reset()[0].clone()]


@pytest.mark.parametrize("seed", range(30))  # 14 and 19 keep no state at all
def test_a_generated_env_steps_alike_on_both_engines(seed):
    name = f"{generated.__file__}:Generated"
    torch.testing.assert_close(*(play(name, engine, seed=seed) for engine in ("fused", "xla")))


@pytest.mark.slow
def test_a_walker_without_reset_noise_starts_at_rest():
    envs = sf_brax.make_env("walker2d", 3, engine="fused", reset_noise_scale=0)
    assert envs.reset(seed=0)[0].tolist() == [pytest.approx([1.25] + [0] * 16, abs=1e-6)] * 3
