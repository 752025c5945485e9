"""Real runs of SAC."""

import json
import os
import signal

import numpy as np
import pytest
import torch

from benchmarks.harness import last_scalar, scalars
from sf_brax import export
from sf_brax.errors import UsageError
from sf_brax.hardware.threads import Threads
from sf_brax.nn.actor import Actor
from sf_brax.policy.trained import find_trained
from sf_brax.supervisor.plan import planned
from tests.ranks.conftest import ranks  # noqa: F401

FRAMES = 48 * 8  # of an update
SAC = {"algo": "SAC", "num_epochs": None, "num_batches_per_epoch": None, "batch_size": 32}
SAC |= {"critic_mlp_layers": 16, "replay_warmup": 0, "updates_per_frame": 4 / FRAMES}
SAC |= {"episode_length": 20}


def frames_ever_added(folder):
    with np.load(folder / "walker2d/checkpoint_p0/replay.npz") as stored:
        return stored["count"]


def test_a_clean_stop_changes_no_bit_and_the_policy_exports(
    train_alone, latest, differences, tmp_path
):
    flags = SAC | {"async_rl": False, "replay_size": 1000}
    whole = train_alone(**flags, experiment="whole", train_for_env_steps=8 * FRAMES)
    train_alone(**flags, train_for_env_steps=3 * FRAMES).succeed()
    resumed = train_alone(**flags | {"algo": None}, train_for_env_steps=8 * FRAMES).succeed()
    whole.succeed()
    assert "with fused gradients" in resumed.log
    assert "Loaded the replay buffer's 1000 frames" in resumed.log
    assert not differences(latest("whole"), latest())

    place = {"train_dir": str(tmp_path), "experiment": "walker2d"}
    assert export.main([f"--{name}={value}" for name, value in place.items()]) == 0
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "walker2d/policy.onnx")
    model, obs = (
        find_trained(place).model(torch.device("cpu")),
        torch.linspace(-9, 9, 170).view(10, 17),
    )
    actor = Actor(model.layout, 10, model.params.device, Threads(), critic=False)
    actor.load(model.params, model.input_transform())
    wanted = actor.outputs(obs.T)[:6].tanh().T
    np.testing.assert_allclose(session.run(None, {"obs": obs.numpy()})[0], wanted, atol=1e-5)
    np.testing.assert_allclose(actor.likeliest(obs.T).T, wanted, atol=1e-6)

    new = {"env": "walker2d", "train_dir": str(tmp_path), "experiment": "new"}
    with planned(new | {"init_from": "whole"}, "", None) as (plan, _):
        assert plan.config.loss.algo == "SAC"
    for typed, message in [
        ({"init_from": "whole", "algo": "APPO"}, "a policy of SAC's"),
        ({"teacher": "whole"}, "cannot have --algo=SAC"),
    ]:
        with pytest.raises(UsageError, match=message), planned(new | typed, "", None):
            pass


def test_the_buffer_outlives_the_learner_and_the_ratio_holds(train, latest, tmp_path):
    run = train(**SAC, train_for_env_steps=10**9, save_every_sec=0.3, replay_size=10**6)
    run.wait_for("Saving ", 2)
    os.kill(run.pid_of("LearnerWorker_p0"), signal.SIGKILL)
    assert int(run.wait_for(r"Restarting the workers from frame (\d+)")) > 0
    run.wait_for("Heartbeat connected on LearnerWorker_p0", 2)
    run.wait_for("Saving ", run.log.count("Saving ") + 1)
    run.process.terminate()
    assert run.wait() == 143
    saved = latest()
    assert saved["train_step"] * FRAMES == saved["env_steps"] * 4
    assert frames_ever_added(tmp_path) >= saved["env_steps"]
    assert max(x.stat().st_size for x in tmp_path.glob("*/*/*.pth")) < 200_000
    tags = scalars(tmp_path / "walker2d").keys()
    assert {"train/temperature", "train/replay_frames", "train/value_loss", "perf/_fps"} <= tags


@pytest.mark.slow
def test_ranks_learn_as_one_from_a_buffer_each(ranks, latest, tmp_path):  # noqa: F811
    for rank in ranks(**SAC, train_for_env_steps=9 * FRAMES):
        rank.succeed()
    assert (latest()["train_step"], frames_ever_added(tmp_path)) == (5 * 4, 5 * FRAMES)


@pytest.mark.slow
def test_a_resume_with_other_critics_is_refused(train_alone):
    train_alone(**SAC, train_for_env_steps=FRAMES).succeed()
    run = train_alone(**SAC, num_critics=3, train_for_env_steps=9 * FRAMES)
    assert run.wait() == 2
    assert "Keep the run's --num_critics" in run.log


def test_a_pendulum_swings_up_within_20000_frames(train, tmp_path, device):
    flags = {"env": "gymnasium:Pendulum-v1", "algo": "SAC", "seed": 7, "device": device}
    run = train(small=False, train_for_env_steps=19_000, eval_every_steps=10**6, **flags).succeed()
    assert ("The update runs as one CUDA graph" in run.log) == (device == "gpu")
    assert last_scalar(tmp_path / "Pendulum-v1", "eval/episode_reward") > -200
    assert json.loads((tmp_path / "Pendulum-v1/config.json").read_text())["algo"] == "SAC"
