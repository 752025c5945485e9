"""Playground's envs through the commands."""

import re

import numpy as np
import pytest
import torch

from benchmarks.harness import REWARD
from sf_brax.envs.prepare import prepare
from sf_brax.envs.specify import env_spec
from sf_brax.kernel.target import host_cpu
from sf_brax.settings.resolve import resolve

G1 = "G1JoystickRoughTerrain"


def test_missing_assets_stop_a_run_before_it_makes_a_folder(train, tmp_path):
    run = train({"SF_BRAX_MENAGERIE": str(tmp_path)}, small=False, env="PandaPickCube")
    assert run.wait() == 2
    assert "git clone" in run.log and "Traceback" not in run.log
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_cartpole_learns_to_balance(train):
    run = train(small=False, env="CartpoleBalance", seed=1, train_for_env_steps=4_000_000).succeed()
    assert float(re.findall(REWARD, run.log)[-1]) > 950


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_g1_trains_resumes_and_exports(train, latest, command, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    flags = {"small": False, "env": G1, "env_agents": 64, "seed": 1, "diagnostics": False}
    print(train(**flags, train_for_env_steps=2000).succeed().log)
    first = latest(G1)
    print(log := train(**flags, train_for_env_steps=first["env_steps"] + 1).succeed().log)
    second = latest(G1)
    assert "Loading state from checkpoint" in log and "starts new episodes" not in log
    assert second["env_steps"] > first["env_steps"] >= 2048
    weights = {k: x for k, x in second["model"].items() if k.endswith(".weight")}
    assert {(256, 103), (256, 216), (128, 256)} <= {tuple(x.shape) for x in weights.values()}
    for name, after in weights.items():
        assert after.isfinite().all() and not torch.equal(after, first["model"][name]), name

    command("sf_brax.export", {"train_dir": tmp_path, "experiment": G1}).succeed()
    policy = onnxruntime.InferenceSession(tmp_path / G1 / "policy.onnx")
    obs = np.random.default_rng(0).normal(size=(5, 103)).astype(np.float32)  # `state` alone
    (actions,) = policy.run(["actions"], {"obs": obs})
    assert actions.shape == (5, 29) and np.abs(actions).max() <= 1 and actions.std(0).min() > 0
    shape = prepare(env_spec(resolve({"env": G1}).env), "fused", host_cpu()).shape
    rows, signs = abs(np.array(shape.mirror)) - 1, np.sign(shape.mirror).astype(np.float32)
    (images,) = policy.run(["actions"], {"obs": obs[:, rows[:103]] * signs[:103]})
    np.testing.assert_allclose(images, actions[:, rows[-29:] - 319] * signs[-29:], atol=1e-5)
