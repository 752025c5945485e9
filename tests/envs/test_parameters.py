"""An env's floats as inputs of its kernel: the results are the env's own, and never stale."""

import json
import logging
import re
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
import torch

import sf_brax
from sf_brax.envs.agent import Agent
from sf_brax.envs.arguments import Compiled
from sf_brax.envs.engines.fuse import Step, build_entries
from sf_brax.envs.engines.fused import FusedEnvs
from sf_brax.envs.loading import load_env
from sf_brax.envs.shape import EnvShape
from sf_brax.envs.spec import EnvSpec
from sf_brax.envs.vector import BraxVectorEnv
from sf_brax.hardware.threads import Threads
from sf_brax.kernel.target import host_cpu
from tests.envs import tunable
from tests.envs.test_make_env import start_keys

WEIGHTED = f"{tunable.__file__}:Weighted"
ACTIONS = np.linspace(-0.5, 0.5, 10, dtype="f4").reshape(5, 2)


@pytest.fixture
def own_cache(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("SF_BRAX_CACHE", str(tmp_path / "cache"))
    caplog.set_level(logging.INFO, "sf_brax")


def check_steps_as(env, theirs):
    state = jax.vmap(theirs.reset)(start_keys(3, 5, 0))
    np.testing.assert_allclose(env.reset(seed=3)[0], state.obs, atol=1e-6)
    state, (_, reward, _, _, info) = jax.vmap(theirs.step)(state, ACTIONS), env.step(ACTIONS)
    np.testing.assert_allclose(info["final_obs"], state.obs, atol=1e-6)
    np.testing.assert_allclose(reward, state.reward, rtol=1e-5, atol=1e-6)


def test_a_float_compiles_again_only_if_python_reads_it(own_cache, caplog):
    def log_of(**kwargs):
        caplog.clear()
        env = sf_brax.make_env(WEIGHTED, 5, engine="fused", device="cpu", **kwargs)
        check_steps_as(env, tunable.Weighted(**kwargs))
        return caplog.text

    assert "a change compiles again: angle, bonus, drag\n" in log_of()
    luck = np.random.default_rng(0)
    for _ in range(5):
        a, b, c, d, e = luck.uniform(-1, 1, 5).tolist()
        changes = {"speed": a, "start": [b, 1], "weights": {"near": c, "calm": d}, "gains": [e, 0]}
        assert not log_of(**{k: x for k, x in changes.items() if luck.random() < 0.7})
    for name, value in {"bonus": 2.0, "angle": 0.3, "drag": 0.5, "ticks": 2}.items():
        assert f"needs a new kernel for its new {name}." in log_of(**{name: value})
        assert not log_of(**{name: value}, speed=0.1)
    assert "is reused" in (text := log_of(unread=0.7)) and "Compiling" not in text
    code = f"import sf_brax, sys; sf_brax.make_env({WEIGHTED!r}, 1, device='cpu', speed=0.123)"
    code += "; print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize("engine", ["fused", "xla"])
def test_parameters_can_be_set_between_steps(engine):
    env = sf_brax.make_env(WEIGHTED, 5, engine=engine, device="cpu", **{"weights.near": 3})
    assert (env.parameters["weights.near"], env.parameters["start"]) == (3, [-1, 1])
    env.set_parameters({"weights": {"calm": 2}}, gains=np.array([0.1, 0.2]))
    env.set_parameters(speed=torch.tensor(0.5))
    theirs = tunable.Weighted(0.5, weights={"near": 3, "calm": 2}, gains=[0.1, 0.2])
    for wrong, message in [
        ({"speed": 9.0, "spede": 1.0}, "no parameter 'spede'. Did you mean speed?"),
        ({"calm": 1.0}, "Did you mean weights.calm?"),
        ({"bonus": 1.0}, "bonus cannot change during a run, since the env reads its value"),
        ({"gains": 1.0}, "gains must be a list of 2 finite numbers, not 1.0"),
        ({"speed": "1"}, "speed must be a finite number, not '1'"),
        ({"speed": True}, "speed must be a finite number"),
        ({"speed": float("nan")}, "speed must be a finite number"),
    ]:
        with pytest.raises(sf_brax.UsageError, match=re.escape(message)):
            env.set_parameters(wrong)
    check_steps_as(env, theirs)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"weights.nera": 1.0}, "no argument 'weights.nera'. Did you mean weights.near?"),
        ({"speed": "0,5"}, "speed of Weighted must be like 0.25, not the text '0,5'"),
        ({"start": 0.5}, "Weighted.reset() failed with TypeError"),
    ],
)
def test_a_wrong_name_or_type_is_refused(kwargs, message):
    with pytest.raises(sf_brax.UsageError, match=re.escape(message)):
        sf_brax.make_env(WEIGHTED, 1, device="cpu", **kwargs)


def test_an_env_that_needs_true_floats_has_them_compiled_in(own_cache, caplog):
    for speed in (0.25, 0.5):
        caplog.clear()
        env = sf_brax.make_env(f"{tunable.__file__}:Picky", 5, device="cpu", speed=speed)
        check_steps_as(env, tunable.Picky(speed))
        assert "so all are fixed" in caplog.text and "Compiling" in caplog.text


def with_constants(spec, agents):
    agent = Agent(spec, lambda spec, _: load_env(spec))
    (entry,) = build_entries(Step(agent), [host_cpu()])
    shape = EnvShape.from_notes(entry.notes)
    assert not shape.parameters
    return BraxVectorEnv(FusedEnvs(shape, entry, agents, 1000, torch.device("cpu"), Threads()))


def test_a_brax_env_gives_the_results_of_a_kernel_compiled_with_its_values(caplog):
    kwargs = {"ctrl_cost_weight": 0.3, "healthy_z_range": [1.25, 2], "reset_noise_scale": 0.05}
    sf_brax.make_env("hopper", 1, "positional", device="cpu")
    caplog.clear()
    ours = sf_brax.make_env("hopper", 64, "positional", device="cpu", **kwargs)
    assert "Compiling" not in caplog.text
    theirs = with_constants(EnvSpec("hopper", "positional", 1, json.dumps(kwargs)), 64)
    torch.testing.assert_close(ours.reset(seed=1)[0], theirs.reset(seed=1)[0])
    actions = torch.rand(64, 3, generator=torch.Generator().manual_seed(0))
    mine, wanted = ours.step(actions), theirs.step(actions)
    torch.testing.assert_close(mine[:4], wanted[:4], rtol=2e-3, atol=2e-3)
    assert 0 < mine[2].sum() < 64


@pytest.mark.slow
def test_g1s_weights_commands_and_noise_change_on_one_kernel(caplog):
    def first_step(**kwargs):
        env = sf_brax.make_env(name, 8, device="cpu", domain_randomization=True, **kwargs)
        obs = env.reset(seed=0)[0]
        assert env._envs.kernel.binary.operations < 270_000  # its model's masks still fold away
        return obs, env.step(torch.full((8, 29), 0.1))[4]["final_info"]

    name = "G1JoystickRoughTerrain"
    _, usual = first_step()
    caplog.clear()
    scales = {"pose": -0.3, "alive": 2, "action_rate": -1}  # the last two are 0 by default
    obs, changed = first_step(
        reward_config={"scales": scales}, lin_vel_x=[2, 2], noise_config={"level": 0}
    )
    assert "Compiling" not in caplog.text and not usual["reward/alive"].any()
    assert changed["reward/alive"].tolist() == [2] * 8 and {*obs[:, 9].tolist()} <= {0, 2}
    torch.testing.assert_close(changed["reward/action_rate"], torch.full((8,), -0.29))
    torch.testing.assert_close(changed["reward/pose"], 3 * usual["reward/pose"])
    assert torch.equal(obs[:, 3:6], obs[:, 206:209])  # the gyro, with its noise and without


@pytest.mark.slow
def test_a_sweep_that_starts_at_once_compiles_once(own_cache):
    code = "import sf_brax, sys; weight = float(sys.argv[1])"
    code += "; env = sf_brax.make_env('hopper', 1, device='cpu', healthy_reward=weight)"
    runs = [subprocess.Popen([sys.executable, "-c", code, k], stderr=subprocess.PIPE) for k in "12"]
    logs = b"".join(run.communicate()[1] for run in runs)
    assert [run.returncode for run in runs] == [0, 0] and logs.count(b"Compiling") == 1


HILLS = """
import jax.numpy as jnp, numpy as np
from tests.envs.toys import Homing

class Hills(Homing):
    def step(self, state, action):
        heights = jnp.asarray(np.load(__file__[:-2] + "npy"))
        return state._replace(reward=heights[tuple(action.astype(int))])
"""


def test_a_comment_or_a_new_terrain_costs_no_compile(own_cache, tmp_path, caplog):
    def compiled(heights, code):
        caplog.clear()
        np.save(tmp_path / "hills.npy", heights)
        (tmp_path / "hills.py").write_text(code)
        shutil.rmtree(tmp_path / "__pycache__", ignore_errors=True)
        for _ in range(2):  # the second is from the cache
            env = sf_brax.make_env(f"{tmp_path}/hills.py:Hills", 1, engine="fused", device="cpu")
            env.reset(seed=0)
            assert env.step([[33.0, 7.0]])[1].item() == heights[33, 7]
        return "Compiling" in caplog.text

    luck = np.random.default_rng(0)
    assert compiled(np.zeros((64, 64), "f4"), HILLS)
    assert not compiled(np.zeros((64, 64), "f4"), f"# Hills\n{HILLS}")
    assert not compiled(luck.random((64, 64), "f4"), HILLS)
    assert compiled(luck.random((64, 65), "f4"), HILLS)


@pytest.mark.parametrize(
    ("given", "obstacles"),
    [
        ({"a": 2, "n": 1}, []),
        ({"n": 1, "g": {"x": 5.0}, "span": [3, float("inf")]}, []),
        ({"n": 1, "d.p": 0.0}, []),
        ({"n": 1, "d": {"p": 1.0}}, ["d.q"]),
        ({"n": 1.0}, ["n"]),
        ({"n": True}, ["n"]),
        ({}, ["n"]),
        ({"n": 1, "a": True, "span": [1.0], "g.x": None}, ["a", "g.x", "span"]),
        ({"n": 1, "a": float("nan"), "g.x": 1e39, "b": 0.5}, ["a", "b", "g.x"]),
    ],
)
def test_which_arguments_a_kernel_serves(given, obstacles):
    defaults = {"a": 1.0, "g.x": 1.0, "d": {"p": 1.0, "q": 2.0}, "span": [0.0, float("inf")]}
    compiled = Compiled(defaults, {"n": 1}, ("a", "g.x", "d.p", "d.q", "span"))
    assert compiled.obstacles(given) == obstacles
