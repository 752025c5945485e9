"""`sf_brax.evaluate`, against C MuJoCo run by hand and against its own trajectories."""

import json
import shlex

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from scipy.stats import binomtest

from benchmarks.harness import Command
from sf_brax import enjoy, evaluate
from sf_brax.tools.scorecard import share
from tests.conftest import SMALL
from tests.envs import puck

HELD = "--command 0.5 -0.25 1 --max_num_episodes 12"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    flags = {"env": f"{puck.__file__}:Puck", "domain_randomizer": f"{puck.__file__}:heavier"}
    flags |= {"train_dir": tmp_path_factory.mktemp("puck"), "train_for_env_steps": 0}
    Command("sf_brax.train", SMALL | flags | {"serial_mode": True}).succeed()
    return f"--train_dir {flags['train_dir']} --experiment Puck --device cpu"


@pytest.fixture
def measured(trained, tmp_path, capfd):
    def run(flags):
        path = tmp_path / "steps.npz"
        code = evaluate.main(shlex.split(f"{trained} --json --save_trajectories {path} {flags}"))
        output, log = capfd.readouterr()
        assert code == 0, log
        with np.load(path) as steps:
            return json.loads(output), dict(steps), log

    return run


def test_the_figures_are_those_of_the_trajectories(measured):
    result, steps, log = measured(
        HELD + """ --env_kwargs '{"pay": 2}' --eval_deterministic False"""
    )
    assert "Compiling" not in log and result["command"] == [0.5, -0.25, 1]
    fell = steps["qpos"][:, 0, 6] > 0
    lengths = np.where(fell, puck.FALL_STEP, 40)
    assert 0 < result["falls"] == fell.mean() < 1 and (steps["steps"] == lengths).all()
    assert (result["episode_length"], result["return"]) == (lengths.mean(), 2 * lengths.mean())
    assert (steps["reward"].sum(1) == 2 * lengths).all()
    assert result["metrics"]["height"] == pytest.approx(0.1, abs=0.01)
    linear, yaw = [], []
    for obs, qpos, qvel, end in zip(
        steps["obs"], steps["qpos"], steps["qvel"], lengths, strict=True
    ):
        assert (obs[:end, 1:4] == [0.5, -0.25, 1]).all()
        local = Rotation.from_quat(qpos[20:end, [4, 5, 6, 3]]).inv().apply(qvel[20:end, :3])
        linear.append(np.linalg.norm(local[:, :2] - [0.5, -0.25], axis=1).mean())
        yaw.append(np.abs(qvel[20:end, 5] - 1).mean())
    assert result["linear_error"] == pytest.approx(np.mean(linear), 1e-4)
    assert result["yaw_error"] == pytest.approx(np.mean(yaw), 1e-4)
    reach = 2.201 * np.std(yaw, ddof=1) / 12**0.5
    np.testing.assert_allclose(np.diff(result["intervals"]["yaw_error"]), 2 * reach, 1e-3)


def test_a_seed_repeats_and_the_env_keeps_its_own_commands(measured):
    (first, steps, _), (again, *_), (other, *_) = map(measured, ("", "", "--seed 1"))
    assert first == again != other and first["episodes"] == 64
    assert (steps["command"] == steps["obs"][..., 1:4]).all() and steps["command"].std() > 0.2


def distance_from_mujoco(steps):
    """The largest error of a step's velocities, with each episode's own mass.

    The state is rounded as the env's is, since its last bit can decide whether a corner touches.
    """
    model, errors = mujoco.MjModel.from_xml_string(puck.MODEL), []
    model.opt.iterations, model.opt.ls_iterations = 100, 50
    for k in range(len(steps["steps"])):
        model.body_mass[1] = steps["obs"][k, 0, 0]
        mujoco.mj_setConst(model, data := mujoco.MjData(model))
        for t in range(puck.FALL_STEP - 1):
            data.qpos, data.qvel = steps["qpos"][k, t], steps["qvel"][k, t]
            data.ctrl = steps["action"][k, t].clip(-1, 1)
            for _ in range(puck.SUBSTEPS):
                mujoco.mj_step(model, data)
                data.qpos, data.qvel = np.float32(data.qpos), np.float32(data.qvel)
            errors.append(np.abs(data.qvel - steps["qvel"][k, t + 1]).max())
    return max(errors)


def test_on_mujoco_the_steps_are_its_own_with_a_converged_solver(measured):
    flags = f"{HELD} --eval_deterministic False"
    (result, native, _), (_, ours, _) = measured(f"{flags} --physics mujoco"), measured(flags)
    assert result["physics"] == "mujoco" and np.ptp(native["obs"][:, 0, 0]) > 0.5
    assert distance_from_mujoco(native) < 1e-3 < 0.01 < distance_from_mujoco(ours)
    assert result["metrics"]["height"] == pytest.approx(0.1, abs=0.01)


def test_enjoy_holds_a_command_too(trained, call, tmp_path):
    pages = []
    for command in ("0 0 0", "5 0 0"):
        call(enjoy, f"{trained} --command {command} --eval_deterministic --html page.html")
        pages.append((tmp_path / "page.html").read_text())
    assert pages[0] != pages[1]


def test_an_env_without_a_command_gets_a_table(run, call):
    text = call(evaluate, "--env walker2d --episode_length 5 --max_num_episodes 3")
    assert "| episode_length" in text and "reward_forward, per step" in text and "m/s" not in text


def test_a_gymnasium_env_is_measured_too(train_alone, call):
    train_alone(env="gymnasium:CartPole-v1", train_for_env_steps=0).succeed()
    text = call(evaluate, "--experiment CartPole-v1 --json --save_trajectories steps.npz")
    result = json.JSONDecoder().raw_decode(text)[0]
    assert result["return"] == result["episode_length"] > 5 and result["linear_error"] is None
    assert "steps itself" in call(evaluate, "--experiment CartPole-v1 --physics mujoco", 2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--command 1 0", "--command takes three numbers, VX VY WZ, and got 2"),
        ("--command 1 0 0", "--command needs an env that follows one"),
        ("--physics mujoco", "never calls mjx.step. For one of Brax's, add --pipeline=mjx"),
        ("--physics mojoco", "Did you mean mujoco?"),
        ("--save_trajectories walker2d/config.json", "Give a name that ends in .npz"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(flags, message, run, call, disk):
    before = disk()
    assert message in call(evaluate, f"--env walker2d {flags}", 2) and disk() == before


@pytest.mark.parametrize(("count", "total"), [(0, 64), (3, 64), (5, 5), (1, 2)])
def test_the_interval_of_a_share_is_wilsons(count, total):
    ours, theirs = share(count, total), binomtest(count, total).proportion_ci(method="wilson")
    np.testing.assert_allclose([ours.low, ours.high], theirs, atol=1e-6)
