"""A kernel calls C MuJoCo, with each agent's own model, and a cached one needs no JAX."""

import copy
import subprocess
import sys

import mujoco
import numpy as np
import pytest
import torch

from sf_brax.envs.create import open_envs
from sf_brax.envs.spec import EnvSpec
from sf_brax.envs.vector import BraxVectorEnv
from sf_brax.hardware.threads import Threads
from sf_brax.physics.variants import Variants, change

pytest.importorskip("mujoco_playground")

from tests.envs import cart

CART = f"{cart.__file__}:Cart"
SPEC = EnvSpec(CART, "own", physics="mujoco", randomiser=f"{cart.__file__}:heavier")
TUMBLING = """<mujoco><asset><mesh name="rock" vertex="0 0 0 .2 0 0 0 .2 0 0 0 .2"/></asset>
<worldbody><geom type="plane" size="1 1 1"/><body pos="0 0 .03" euler="9 5 0"><freejoint/>
<geom type="mesh" mesh="rock"/><body><joint axis="0 1 0" range="-1 1"/>
<geom size=".05" pos=".3 0 .1"/></body></body></worldbody></mujoco>"""


def opened(agents, threads):
    envs = open_envs(SPEC, "fused", agents, 3, torch.device("cpu"), Threads(threads))
    return BraxVectorEnv(envs)


@pytest.mark.parametrize(("agents", "threads"), [(1, 1), (37, 2)])
def test_each_episode_is_stepped_with_its_own_mass(agents, threads):
    env, forces = opened(agents, threads), torch.linspace(1, 2, agents)
    obs, _ = env.reset(seed=0)
    for _ in range(2):
        masses = obs[:, 2]
        for step in range(1, 4):
            obs, *_, info = env.step(forces[:, None])
            wanted = step * 0.05 * forces / masses
            np.testing.assert_allclose(info["final_obs"][:, 1], wanted, rtol=1e-5)
        assert (obs[:, 2] != masses).all()


def test_an_agent_that_is_not_finite_blows_up_alone():
    env, forces = opened(9, 1), torch.ones(9, 1)
    env.reset(seed=0)
    forces[4] = torch.nan
    assert env.step(forces)[-1]["diverged"].tolist() == [k == 4 for k in range(9)]
    assert not env.step(torch.ones(9, 1))[-1]["diverged"].any()


def test_a_cached_kernel_runs_without_jax():
    opened(1, 1)
    script = f"""import sys, torch
sys.modules["jax"] = None
from sf_brax.envs.create import EnvSpec, Threads, open_envs
print(open_envs({SPEC!r}, "auto", 2, 3, torch.device("cpu"), Threads()).reset([0]).shape)"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == "torch.Size([3, 2])", done.stderr


def test_variants_that_share_a_model_step_as_their_own_copies_do():
    source, rng = mujoco.MjModel.from_xml_string(TUMBLING), np.random.default_rng(0)
    usual = {"body_mass": source.body_mass, "body_ipos": source.body_ipos}
    usual["opt.gravity"] = source.opt.gravity
    variants = Variants(source, {name: x.size for name, x in usual.items()})
    draws = [
        {name: np.float32(x * rng.uniform(0.5, 3, x.shape)) for name, x in usual.items()}
        for _ in range(3)
    ]
    made = [variants.of(b"".join(x.tobytes() for x in draw.values())) for draw in draws]
    ends = []
    for draw, variant in zip(draws, made, strict=True):
        variants.load(variant)
        for model in (variants.model, change(copy.copy(source), draw)):
            mujoco.mj_step(model, data := mujoco.MjData(model), 100)
            ends.append((*data.qpos, model.stat.meaninertia))
    assert ends[::2] == ends[1::2] and len(set(ends)) == 3
