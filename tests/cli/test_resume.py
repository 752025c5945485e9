"""Stopping and going on, and the stored formats."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest
import torch

from benchmarks.harness import scalars
from sf_brax.envs.create import create_envs
from sf_brax.envs.prepare import prepare
from sf_brax.envs.spec import EnvSpec
from sf_brax.hardware.threads import Threads
from sf_brax.kernel.target import host_cpu

DATA = Path(__file__).parent.parent / "data"
FRAMES = 48 * 8  # per update
SERIAL = {"serial_mode": True, "async_rl": False, "episode_length": 30}


@pytest.mark.parametrize(
    "flags",
    [{}, {"num_workers": 2, "shuffle_minibatches": True, "batch_size": 768, "num_threads": 3}],
)
def test_a_stop_by_signal_and_a_resume_give_the_same_bits(train, latest, differences, flags):
    run = train(train_for_env_steps=10**12, save_every_sec=0.3, **SERIAL, **flags)
    run.wait_for("Saving ")
    run.process.terminate()
    run.wait()
    total = 2 * latest()["env_steps"]
    straight = train(experiment="straight", train_for_env_steps=total, **SERIAL, **flags)
    train(small=False, env="walker2d", train_for_env_steps=total).succeed()
    straight.succeed()
    assert latest()["env_steps"] > total
    assert not differences(latest(), latest("straight"))


def test_the_seed_decides_the_run(train_alone, latest, differences):
    runs = [train_alone(experiment=f"s{seed}", seed=seed, train_for_env_steps=0) for seed in (1, 2)]
    assert all(run.succeed() for run in runs)
    changed = differences(latest("s1"), latest("s2"))
    assert {"/sf_brax/samplers/0/state", "/model/critic_linear.weight"} <= set(changed)


def test_counters_pass_32_bits_and_the_rate_goes_on_until_it_is_changed(
    train_alone, latest, tmp_path
):
    flags = {"learning_rate": 1e-3, "lr_adaptive_max": 1.0, "lr_schedule_kl_threshold": 1e9}
    train_alone(train_for_env_steps=0, **flags).succeed()
    state, big = latest(), 2**33
    state.update(env_steps=big, train_step=big)
    torch.save(state, tmp_path / f"walker2d/checkpoint_p0/checkpoint_{big}_{big}.pth")
    train_alone(train_for_env_steps=big, **flags).succeed()
    path = tmp_path / f"walker2d/checkpoint_p0/checkpoint_{big + 4}_{big + FRAMES}.pth"
    assert torch.load(path, weights_only=True)["curr_lr"] == pytest.approx(1e-3 * 1.5**4)
    assert scalars(tmp_path / "walker2d")["train/lr"][-1][0] == big + FRAMES
    train_alone(train_for_env_steps=big + FRAMES, learning_rate=1e-5).succeed()
    assert latest()["curr_lr"] == pytest.approx(1e-5 * 1.5**2)


def test_env_states_resume_at_another_vector_width():
    spec, results = EnvSpec("walker2d", "positional"), []
    narrow = dataclasses.replace(host_cpu(), width=host_cpu().width // 2)
    first, second = (
        create_envs(prepare(spec, "fused", target), 21, 9, torch.device("cpu"), Threads())
        for target in (host_cpu(), narrow)
    )
    first.reset([0])
    assert second.restore(first.shape.state_fields[::-1], first.state.flip(0))
    for envs in (first, second):
        obs = envs.rows(17)
        step = envs.bind(envs.rows(6) + 0.1, obs, envs.rows(17), envs.rows(envs.shape.outcome_rows))
        for _ in range(11):
            step()
        results.append(obs)
    torch.testing.assert_close(*results, rtol=0, atol=1e-3)


def test_restart_and_overwrite_happen_only_when_typed(train_alone, latest, tmp_path):
    train_alone(train_for_env_steps=1000).succeed()
    train_alone(train_for_env_steps=0, restart_behavior="restart").succeed()
    assert (latest("walker2d_old0001")["env_steps"], latest()["env_steps"]) == (3 * FRAMES, FRAMES)
    (tmp_path / "walker2d/note.txt").touch()
    train_alone(train_for_env_steps=0, restart_behavior="overwrite", seed=5).succeed()
    assert (tmp_path / "walker2d/note.txt").exists()

    moved = shutil.move(tmp_path / "walker2d", tmp_path / "elsewhere/walker2d")
    flags = {"small": False, "experiment": "walker2d", "train_dir": moved.parent}
    assert "is finished" in train_alone(**flags).succeed().log
    run = train_alone(train_for_env_steps=FRAMES, env_agents=24, **flags).succeed()
    assert "starts new episodes" in run.log
    assert latest("elsewhere/walker2d")["env_steps"] == FRAMES + FRAMES // 2
    assert json.loads((moved / "config.json").read_text())["seed"] == 5
    assert not (tmp_path / "walker2d").exists()


def test_init_from_takes_the_weights_and_nothing_else(train_alone, latest):
    train_alone(train_for_env_steps=1000).succeed()
    flags = {"experiment": "new", "init_from": "walker2d", "encoder_mlp_layers": None, "seed": 9}
    flags |= {"learning_rate": 0, "lr_schedule": "constant"}
    train_alone(train_for_env_steps=0, **flags).succeed()
    assert (latest("new")["env_steps"], latest("new")["train_step"]) == (FRAMES, 4)
    assert torch.equal(*(latest(x)["model"]["critic_linear.weight"] for x in ("new", "walker2d")))
    assert "self.env_steps=384" in train_alone(train_for_env_steps=FRAMES, **flags).succeed().log


def test_resuming_from_the_best_keeps_the_later_checkpoints(train_alone, latest, tmp_path):
    train_alone(train_for_env_steps=20_000, save_best_after=0).succeed()
    train_alone(train_for_env_steps=30_000, save_best_after=10**9).succeed()
    later = latest()["env_steps"]
    train_alone(train_for_env_steps=21_000, load_checkpoint_kind="best").succeed()
    assert latest()["env_steps"] < later
    assert list((tmp_path / "walker2d/checkpoint_p0/set_aside").glob(f"*_{later}.pth"))


@pytest.mark.parametrize("version", [1, 2, 3, 4, 5])
def test_a_stored_run_resumes_whole(train, latest, command, tmp_path, version):
    shutil.copytree(DATA / f"format_{version}", tmp_path / "walker2d")
    before = latest()
    flags = {"experiment": "walker2d", "train_dir": tmp_path, "max_num_episodes": 1}
    command("sf_brax.enjoy", flags).succeed()
    run = train(
        small=False, experiment="walker2d", train_for_env_steps=before["env_steps"]
    ).succeed()
    after = latest()
    assert "starts new episodes" not in run.log
    assert after["optimizer"]["state"][0]["step"] == after["train_step"] == before["train_step"] + 2
    assert (
        after["sf_brax"]["samplers"][0]["rollouts"]
        == before["sf_brax"]["samplers"][0]["rollouts"] + 1
    )
    weight = "encoder.encoders.obs.mlp_head.0.weight"
    torch.testing.assert_close(after["model"][weight], before["model"][weight], rtol=0, atol=0.01)
    for path in (DATA / f"format_{version}").glob("policy_*.json"):
        kept = json.loads((tmp_path / "walker2d" / path.name).read_text())
        assert kept == json.loads(path.read_text())
