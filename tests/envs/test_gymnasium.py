"""Gymnasium's envs, against the same envs stepped by hand."""

import re
import statistics

import gymnasium
import numpy as np
import pytest
import torch

import sf_brax
from benchmarks.harness import train as start_training

ECHO = "gymnasium:tests.envs.gym_toys:Echo-v0"


@pytest.mark.parametrize(("name", "scale"), [("CartPole-v1", 1), ("Pendulum-v1", 2)])
def test_episodes_are_those_of_the_env_itself(name, scale):
    env, theirs = sf_brax.make_env(f"gymnasium:{name}", 1, device="cpu"), gymnasium.make(name)
    env.action_space.seed(0)
    obs = env.reset(seed=4)[0]
    expected = theirs.reset(seed=int(np.random.default_rng([4]).integers(2**31)))[0]
    endings = []
    for _ in range(410):
        np.testing.assert_allclose(obs[0], expected, atol=1e-6)
        obs, reward, terminated, truncated, info = env.step(actions := env.action_space.sample())
        expected, *outcome, _ = theirs.step(scale * actions[0])
        assert [reward.item(), terminated.item(), truncated.item()] == pytest.approx(outcome)
        np.testing.assert_allclose(info["final_obs"][0], expected, atol=1e-6)
        if any(outcome[1:]):
            endings.append(outcome[1])
            expected = theirs.reset()[0]
    assert len(endings) >= 2 and set(endings) == {name == "CartPole-v1"}


@pytest.mark.parametrize(
    ("space", "given", "taken"),
    [
        ("box", [[-1, -7, -7], [0.5, 7, 7], [3, 0, 0]], [[2, -7, 0], [5, 7, 7], [6, 0, 0]]),
        ("discrete", [0, 1, 2], [[-1], [0], [1]]),
        ("multi", [[0, 2], [1, 0], [1, 1]], [[5, 2], [6, 0], [6, 1]]),
        ("binary", [[0, 1], [1, 0], [1, 1]], [[0, 1], [1, 0], [1, 1]]),
    ],
)
def test_actions_are_mapped_into_the_space(space, given, taken):
    env = sf_brax.make_env(ECHO, 3, device="cpu", actions=space)
    env.reset()
    assert env.step(torch.tensor(given))[0][:, :-1].tolist() == taken
    if space != "box":
        with pytest.raises(sf_brax.UsageError, match="whole numbers in"):
            env.step(torch.tensor(given) + 1)


@pytest.mark.parametrize(
    ("arguments", "calls", "clock", "terminated"),
    [
        ({}, 5, 5, False),
        ({"episode_length": 7}, 7, 7, False),
        ({"ends_at": 5}, 5, 5, True),
        ({"ends_at": 3, "action_repeat": 2}, 2, 3, True),
        ({"fault": "nan"}, 1, 0, True),
    ],
)
def test_how_an_episode_ends(arguments, calls, clock, terminated):
    env = sf_brax.make_env(ECHO, 1, device="cpu", **arguments)
    env.reset()
    *earlier, last = steps = [env.step(torch.zeros(1, 3)) for _ in range(calls)]
    assert not any(step[4]["_final_obs"] for step in earlier)
    assert (last[2].item(), last[3].item()) == (terminated, not terminated)
    assert (last[0][0, -1], last[4]["final_obs"][0, -1]) == (0, clock)
    assert sum(step[1] for step in steps) == clock


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("CartPole-v1", {}, "Did you mean gymnasium:CartPole-v1"),
        ("gym:CartPole-v1", {}, "Did you mean gymnasium:CartPole-v1"),
        ("gymnasium:", {}, "must look like"),
        ("gymnasium:Cartpole-v1", {}, "Did you mean CartPole-v1"),
        ("gymnasium:Pendulum-v7", {}, "Did you mean Pendulum-v1"),
        ("gymnasium:Xyzzy-v0", {}, "gymnasium:MODULE:Xyzzy-v0"),
        ("gymnasium:no_such_package:Echo-v0", {}, "no module no_such_package"),
        (ECHO, {"pipeline": "spring"}, "no pipeline 'spring'"),
        (ECHO, {"engine": "fused"}, "Gymnasium steps Echo-v0 itself"),
        (ECHO, {"colour": 1}, "unexpected keyword argument 'colour'"),
        (ECHO, {"render_mode": "human"}, "--save_video"),
        (ECHO, {"actions": "dict"}, "action space of Echo-v0 is Dict.*ActionWrapper"),
        (ECHO, {"fault": "image"}, "has an image"),
        (ECHO, {"fault": "shape"}, "does not fit its observation space"),
        (ECHO, {"fault": "rewards"}, "one number as reward"),
        (ECHO, {"fault": "raises"}, r"no such joint \(.*gym_toys.py, line \d+"),
        (ECHO, {"fault": "old"}, "expected 5, got 4"),
    ],
)
def test_faults_are_explained(name, arguments, message):
    with pytest.raises(sf_brax.UsageError, match=message):
        sf_brax.make_env(name, 2, device="cpu", **arguments)


def test_a_run_resumes_with_fresh_episodes(train, latest):
    flags = {"env": ECHO, "env_kwargs": '{"actions": "multi"}', "serial_mode": True}
    train(train_for_env_steps=500, **flags).succeed()
    log = train(train_for_env_steps=1500, **flags).succeed().log
    assert "starts new episodes" in log and "[(0, '5.000')]" in log
    assert latest("Echo-v0")["env_steps"] == 1536


@pytest.mark.slow
@pytest.mark.parametrize(("name", "goal"), [("CartPole-v1", 475), ("Pendulum-v1", -200)])
def test_the_default_command_solves_the_classics(name, goal, tmp_path, command):
    flags = {"env": f"gymnasium:{name}", "train_dir": tmp_path, "seed": 1}
    start_training(**flags).succeed()
    flags |= {"max_num_episodes": 256, "load_checkpoint_kind": "best"}  # the last may fall back
    log = command("sf_brax.enjoy", flags).succeed().log
    assert statistics.fmean(map(float, re.findall(r"reward: (\S+),", log))) >= goal
