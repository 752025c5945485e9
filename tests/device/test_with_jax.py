"""What needs JAX and Brax beside torch. A bundle brings Brax for the node's own JAX."""

import importlib.util
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import sf_brax

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("brax"), reason="there is no Brax")
PENDULUM = {"name": "inverted_pendulum", "num_envs": 64, "pipeline": "spring"}


def first_step(env):
    env.reset(seed=0)
    return env.step(torch.full((64, 1), 0.3))[0]


def test_both_engines_agree_with_the_cpu(device):
    wanted = first_step(sf_brax.make_env(**PENDULUM, engine="fused", device="cpu"))
    for engine in ("xla", "fused"):
        obs = first_step(sf_brax.make_env(**PENDULUM, engine=engine, device=device))
        assert obs.is_cuda == (device == "gpu")
        torch.testing.assert_close(obs.cpu(), wanted, atol=5e-4, rtol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("engine", ["fused", "xla"])
def test_an_env_stays_on_its_gpu_whichever_is_current(engine):
    """With one GPU, only the other thread tests anything: it has no current context."""
    last = torch.cuda.device_count() - 1
    env = sf_brax.make_env(**PENDULUM, engine=engine, device=f"cuda:{last}")
    assert torch.cuda.current_device() == 0
    with torch.cuda.device(last):
        wanted = first_step(env)
    torch.cuda.set_device(0)
    with ThreadPoolExecutor(1) as pool:
        results = [first_step(env), pool.submit(first_step, env).result()]
    assert all(obs.device.index == last and torch.equal(obs, wanted) for obs in results)


@pytest.mark.gpu
def test_the_xla_engine_shares_the_gpu(train):
    flags = {"env": "inverted_pendulum", "pipeline": "spring", "env_engine": "xla"}
    run = train(device="gpu", train_for_env_steps=150_000, **flags).succeed()
    assert "Engine: XLA" in run.log
    assert run.curve()[-1][2] > 15  # a random policy lasts under ten steps


@pytest.mark.gpu
@pytest.mark.skipif(not importlib.util.find_spec("warp"), reason="there is no Warp")
def test_warp_trains(train):
    flags = {"env": "CartpoleBalance", "pipeline": "warp", "train_for_env_steps": 5000}
    assert "on warp. Engine: XLA (cuda)" in train(device="gpu", **flags).succeed().log
