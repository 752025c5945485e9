"""Real populations."""

import json
import os
import signal
import time

import numpy as np
import pytest
import torch

from benchmarks.harness import scalars
from sf_brax.supervisor.generation import Generation
from sf_brax.workers.heartbeat import Order, Phase
from sf_brax.workers.topology import ProcessSpec
from tests.envs.test_curricula import LADDER

PAIR = {"num_policies": 2, "serial_mode": True, "episode_length": 20}


def newest(run, policy):
    return torch.load(max(run.glob(f"checkpoint_p{policy}/checkpoint_*")), weights_only=True)


def genes(run, policy):
    return json.loads((run / f"policy_{policy:02d}_cfg.json").read_text())


def wait_with_a_pulse(channel, board):
    while True:
        board.heartbeat("Idle").enter(Phase.WAITING)
        time.sleep(0.02)


def test_waiting_for_the_other_policies_to_start_is_no_stall():
    process = ProcessSpec("idle", ("Idle",))
    generation = Generation([process], interval=1)
    try:
        generation.spawn(process, wait_with_a_pulse)
        while generation.board.pulse("Idle").beats < 100:
            assert not list(generation.poll())
        generation.board.give(Order.RUN)
        while not (failures := list(generation.poll())):
            pass
        assert "all waiting for each other" in failures[0].text
    finally:
        generation.kill()


def test_policies_train_apart_and_a_death_restarts_only_its_own(train, tmp_path):
    run = train(**PAIR, save_every_sec=0.3)
    run.wait_for("Saving .*checkpoint_p1")
    os.kill(run.pid_of("LearnerWorker_p1"), signal.SIGKILL)
    run.wait_for("Restarting the workers .* of policy 1")
    run.wait_for("Heartbeat connected on RolloutWorker_w1", 2)
    run.wait_for(r"Avg episode reward: \[\(0, '[-\d.]+'\), \(1, '[-\d.]+'\)\]")
    run.process.terminate()
    assert run.wait() == 128 + signal.SIGTERM
    assert run.log.count("Heartbeat connected on LearnerWorker_p0") == 1
    first, second = (newest(tmp_path / "walker2d", policy) for policy in range(2))
    assert f"Collected {{0: {first['env_steps']}, 1: {second['env_steps']}}}" in run.log
    assert not torch.equal(*(x["model"]["critic_linear.weight"] for x in (first, second)))
    assert not list(tmp_path.glob("*/policy_*"))


@pytest.mark.slow
def test_a_policy_that_cannot_learn_is_replaced_and_the_population_resumes(train, tmp_path):
    folder = tmp_path / "walker2d"
    flags = PAIR | {"with_pbt": True, "lr_schedule": "constant", "learning_rate": 3e-3}
    flags |= {"pbt_mutation_rate": 1, "pbt_period_env_steps": 20_000, "pbt_start_mutation": 40_000}
    train(**flags, train_for_env_steps=0).succeed()
    born = [genes(folder, policy) for policy in range(2)]
    assert born[0]["learning_rate"] == 3e-3 != born[1]["learning_rate"]
    assert json.loads((folder / "policy_01_reward_shaping.json").read_text()) is None

    (folder / "policy_01_cfg.json").write_text(json.dumps(born[1] | {"learning_rate": 0}))
    run = train(**flags, train_for_env_steps=10**9, experiment_summaries_interval=0.1)
    run.wait_for(r"PBT: policy 1 .* weights of policy 0[\s\S]*Fps is")
    run.process.terminate()
    run.wait()
    rates = [rate for _, rate in scalars(folder, 1)["train/lr"]]
    assert 0 in rates
    assert rates[-1] > 0 < scalars(folder, 1)["zz_pbt/cfg_learning_rate"][-1][1]
    assert newest(folder, 1)["train_step"] > 1000

    evolved, frames = genes(folder, 1), max(newest(folder, k)["env_steps"] for k in range(2))
    changes = {"pbt_start_mutation": 10**9, "value_loss_coeff": 0.7}
    train(**flags | changes, train_for_env_steps=frames).succeed()
    assert genes(folder, 1) == evolved | {"value_loss_coeff": 0.7}
    assert newest(folder, 1)["curr_lr"] == torch.tensor(evolved["learning_rate"]).item()


def test_an_envs_weights_mutate_reach_the_env_and_resume(train, tmp_path):
    def pay(policy):
        path = tmp_path / "Ladder" / f"policy_{policy:02d}_reward_shaping.json"
        return json.loads(path.read_text())["pay"]

    flags = PAIR | {"env": LADDER, "with_pbt": True, "pbt_env_parameters": "pay"}
    flags |= {"env_kwargs": '{"pay": -2}', "pbt_mutation_rate": 1, "pbt_start_mutation": 0}
    flags |= {"pbt_period_env_steps": 10_000, "pbt_replace_reward_gap": 1e9}
    assert "largest weights would win" in train(**flags, train_for_env_steps=0).succeed().log
    assert pay(0) == -2 and -3 <= (born := pay(1)) <= -2 / 1.5 and born != -2
    # Whichever earns less is mutated, and policy 0 never is.
    (tmp_path / "Ladder" / "policy_01_reward_shaping.json").write_text('{"pay": -500}')
    run = train(**flags, pbt_target_objective="env/paid", train_for_env_steps=10**9)
    mutated = float(run.wait_for(r"PBT: policy 1 has new settings: .*pay -500 -> (\S+)"))
    run.wait_for("PBT: policy 1 has new settings", 3)
    run.process.terminate()
    run.wait()
    paid = np.array([x for _, x in scalars(tmp_path / "Ladder", 1)["env/paid"]])
    assert paid[0] == np.float32(born) and -500 in paid and np.abs(paid - mutated).min() < 1
    assert pay(0) == -2 and pay(1) != -500 and "would win" not in run.log
