"""A task's settings do what they say, or are refused."""

import json
import re

import mujoco
import numpy as np
import pytest

import sf_brax
from sf_brax import evaluate, train
from sf_brax.envs.arguments import merged
from sf_brax.envs.schedule import EnvSchedule
from sf_brax.robots import stored
from sf_brax.settings.resolve import resolve
from tests.robots.models import BIPED, PUP, loaded, written
from tests.tasks.conftest import ENV
from tests.tasks.test_velocity import QUIET, Agents

HIND_FIRST = ["hind_*", "front_*"]


@pytest.mark.slow
def test_a_small_action_scale_does_not_limit_the_reach(train_alone, tmp_path, call):
    kwargs = {"robot.action_scale": 0.125}
    flags = {"small": False, "env": ENV, "device": "cpu", "diagnostics": False, "seed": 1}
    train_alone(env_kwargs=json.dumps(kwargs), train_for_env_steps=0, **flags).succeed()
    config = json.loads((tmp_path / "pup/config.json").read_text())
    assert config["action_gain"] == [4] * 12 and config["initial_stddev"] * 4 * 0.125 == 0.25
    assert not config["clamp_actions"] and not config["continuous_tanh_scale"]

    call(evaluate, "--experiment pup --episode_length 3 --save_trajectories steps.npz")
    with np.load(tmp_path / "steps.npz") as steps:
        obs, outputs = steps["obs"][:, :2], steps["action"][:, 0]
    agents = Agents()
    agents.obs = sf_brax.load_policy(tmp_path / "pup")(agents.obs.new_tensor(obs[:, 0]))
    np.testing.assert_allclose(agents.obs, 4 * outputs, atol=1e-5)
    agents.obs = agents.obs.new_tensor(obs[:, 1])
    np.testing.assert_allclose(agents.entry("state/last_action")[:, :12], 4 * outputs, atol=1e-5)


def test_a_target_goes_past_an_action_of_one(first_steps):
    agents, pose = Agents(**QUIET), loaded(PUP).column("pose")
    agents.state[agents.qpos[2]] = 2.0  # in the air, where the joints follow their targets
    for _ in range(15):
        agents.step(np.tile([0, 1.8, 0], (16, 4)))
    np.testing.assert_allclose((agents.joints()[0][:, 7:] - pose)[:, 1::3], 0.9, atol=0.05)


def test_actions_drive_the_joints_in_the_listed_order():
    usual, robot = loaded(PUP), loaded(PUP, driven=HIND_FIRST)
    assert robot.driven == (*range(6, 12), *range(6))
    angles = np.arange(1, 13)
    assert (
        robot.joint_swap(angles[list(robot.driven)]) == usual.joint_swap(angles)[[*robot.driven]]
    ).all()


@pytest.mark.parametrize("kd", [None, 0.5, 3.0])
def test_kd_is_all_the_damping_that_a_joint_has(kd, tmp_path):
    path = written(
        tmp_path / "a.xml", BIPED, '<joint axis="0 1 0"/>', '<joint axis="0 1 0" damping="2"/>'
    )
    robot = loaded(path, **({"kd": kd} if kd else {}))
    model = robot.simple_spec(None, 0.005).compile()
    data = mujoco.MjData(model)
    data.qpos, data.ctrl, data.qvel[6:] = robot.home(), robot.column("pose"), 0.1
    mujoco.mj_forward(model, data)
    braking = -(data.qfrc_actuator + data.qfrc_passive)[6:] / 0.1
    np.testing.assert_allclose(braking, robot.column("kd"), rtol=1e-6)
    assert (braking > 2).all() if kd is None else braking == pytest.approx(kd)


def test_a_stored_robot_makes_the_same_model(tmp_path):
    robot = loaded(written(tmp_path / "a.xml", BIPED))
    again, ground = stored.from_bytes(data := stored.to_bytes(robot, np.eye(5)))
    assert stored.to_bytes(again, ground) == data and (ground == np.eye(5)).all()
    for kind in ("simple_spec", "original_spec"):
        assert len({getattr(x, kind)(None, 0.005).to_xml() for x in (robot, again)}) == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            "--env_kwargs '{\"random.delay\": [0.5, 0.5]}'",
            "0.5]. For a longer one, raise control.max",
        ),
        ("--env_schedule '{\"random.delay\": [[0, [0, 0]], [9, [0, 0.2]]]}'", "at most 0.1"),
        ("--env_schedule '{\"random.friction\": [[0, [-1, -1]]]}'", "must be at least 0.02"),
        ('--env_schedule \'{"commands.still": [[0, "20x"]]}\'', "must be at most 1"),
        ("--env_schedule '{\"commands.turn\": [[0, [1, -1]]]}'", "is a range"),
    ],
)
def test_no_flag_gets_past_a_bound(flags, message, first_steps, call, tmp_path):
    assert message in call(train, f"--env {ENV} {flags}", 2) and not list(tmp_path.iterdir())


def test_nor_does_a_program_or_a_mutation(first_steps):
    agents = Agents()
    with pytest.raises(sf_brax.UsageError, match=re.escape("gait.lift must be at least 0.001")):
        agents.envs.set_parameters({"gait.lift": 0})
    schedule = EnvSchedule.of(resolve({"env": ENV}), agents.shape)
    mutated = EnvSchedule(**vars(schedule) | {"shaping": {"commands.still": 1.3}})
    assert mutated.at(0) == {"commands.still": (1,)}


def test_a_held_command_is_seen_even_if_the_env_draws_zeros_in_every_step(pup, call, tmp_path):
    kwargs = """--env_kwargs '{"commands.still": 1, "commands.seconds": 0.01}'"""
    flags = "--experiment pup --episode_length 5 --save_trajectories steps.npz"
    call(evaluate, f"{flags} --command 0.4 0 -1e-1 {kwargs}")
    agents = Agents()
    with np.load(tmp_path / "steps.npz") as steps:
        agents.obs = agents.obs.new_tensor(steps["obs"]).flatten(0, 1)
    for group in ("state", "privileged_state"):
        assert (agents.entry(f"{group}/command") == np.float32([0.4, 0, -0.1])).all()


@pytest.mark.parametrize(
    ("earlier", "given", "wanted"),
    [
        ({"a": 1, "b": 2}, {"b": 3}, {"a": 1, "b": 3}),
        ({"a": {"b": 1, "c": 2}}, {"a": {"c": 3}}, {"a": {"b": 1, "c": 3}}),
        ({"a": {"b": 1, "c": 2}}, {"a.c": 3}, {"a": {"b": 1}, "a.c": 3}),
        ({"a.b": 1, "d": {}}, {"a": {"b": 3}}, {"a": {"b": 3}, "d": {}}),
        ({"a": {"b": 1}}, {"a.b": 3}, {"a.b": 3}),
        ({"a": {"b": 1}}, {"a": 3}, {"a": 3}),
    ],
)
def test_kwargs_are_merged_however_they_are_nested(earlier, given, wanted):
    assert merged(earlier, given) == wanted
