"""A run keeps its robot and its task, whatever becomes of the user's files."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks.harness import Command
from sf_brax import enjoy, evaluate, export, train
from sf_brax.envs.arguments import Constants
from sf_brax.envs.registry import source_of
from sf_brax.envs.specify import env_spec
from sf_brax.errors import UsageError
from sf_brax.nn.widening import recorded_shape
from sf_brax.policy.trained import find_trained
from sf_brax.tasks.randomisation import EXACT_HARDWARE
from tests.robots.models import PUP, written

DATA = Path(__file__).parents[1] / "data"
TOML = '[robot]\nfile = "pup.urdf"\n[rewards]\nslip = -4.0\n'
TINY = {"device": "cpu", "diagnostics": False, "serial_mode": True, "seed": 1, "env_agents": 32}
PLAY = "--experiment pup --episode_length 30 --max_num_episodes 4 --json"
HEAVIER = '<mass value="2.0"/>', '<mass value="3.0"/>'


def hind_first(text):
    """The same robot, with its legs listed in another order."""
    return re.sub("front|hind", lambda x: {"front": "hind", "hind": "front"}[x[0]], text)


@pytest.fixture(scope="session")
def first(tmp_path_factory):
    project, runs = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("runs")
    written(project / "pup.urdf", PUP.read_text())
    flags = {"env": written(project / "pup.toml", TOML), "train_dir": runs}
    flags |= {"env_kwargs": '{"gait.frequency": 1.5}', "train_for_env_steps": 0}
    flags["env_schedule"] = '{"gait.lift": [[0, 0.05]], "gait.frequency": [[0, 1.8]]}'
    Command("sf_brax.train", TINY | flags).succeed()
    return project, runs / "pup"


@pytest.fixture
def project(first, tmp_path):
    """The files as they were, and a copy of their run in `tmp_path`."""
    shutil.copytree(first[1], tmp_path / "pup")
    written(first[0] / "pup.urdf", PUP.read_text())
    return written(first[0] / "pup.toml", TOML).parent


def task_env(folder, **typed):
    trained = find_trained({"train_dir": str(folder.parent), "experiment": folder.name, **typed})
    spec = env_spec(trained.config.env)
    return source_of(spec.name).task_env(spec, Constants(for_drawing=True))


def result(call, flags=""):
    return json.JSONDecoder().raw_decode(call(evaluate, f"{PLAY} {flags}"))[0]["return"]


def test_edits_and_moves_change_neither_play_nor_the_bundle(project, call, tmp_path):
    before, usual = result(call), task_env(tmp_path / "pup").scene.robot
    written(project / "pup.urdf", hind_first(PUP.read_text()), *HEAVIER)
    written(project / "pup.toml", TOML, "[rewards]", "kp = 60\n[rewards]", "-4.0", "-40.0")
    assert result(call) == before
    call(export, "--experiment pup --bundle bundle")
    about = json.loads((tmp_path / "bundle/policy.json").read_text())
    assert [x["name"] for x in about["joints"]] == list(usual.motors)
    assert [x["kp"] for x in about["joints"]] == [5.59] * 12 and about["clock"]["frequency"] == 1.8
    shutil.rmtree(project)
    assert result(call) == before
    call(enjoy, "--experiment pup --episode_length 5 --html pup.html")


@pytest.mark.slow
def test_a_bundle_lists_the_joints_in_the_actions_order(project, train_alone, call, tmp_path):
    kwargs = '{"robot.driven": ["hind_*", "front_*"], "robot.action_scale": 0.25}'
    flags = {"env": project / "pup.toml", "experiment": "hind", "env_kwargs": kwargs}
    train_alone(small=False, train_for_env_steps=0, **TINY, **flags).succeed()
    call(export, "--experiment hind --bundle bundle")
    joints = json.loads((tmp_path / "bundle/policy.json").read_text())["joints"]
    assert [x["name"].partition("_")[0] for x in joints] == ["hind"] * 6 + ["front"] * 6


def test_typed_kwargs_join_the_runs_own(project, call, tmp_path):
    assert result(call, """--env_kwargs '{"random": {"push_seconds": 6}}'""") == result(call)
    env = task_env(tmp_path / "pup", env_kwargs='{"robot.kp": 7, "random.push": 0}')
    assert (env.scene.robot.column("kp") == 7).all() and env.settings["gait.frequency"] == 1.5
    for module, flags, message in [
        (evaluate, """--env_kwargs '{"robot.crouch": 0.5}'""", "would make another one"),
        (evaluate, """--env_kwargs '{"rewards.slipp": 0}'""", "Did you mean rewards.slip?"),
        (export, """--env_kwargs '{"robot.kp": 60}' --bundle b""", "was not robot.kp=60"),
    ]:
        assert message in call(module, f"--experiment pup {flags}", 2)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("pup.toml", TOML.replace("[rewards]", "kp = 8\n[rewards]"), "was 5.59, and would be 8"),
        ("pup.toml", f"{TOML}[control]\nseconds = 0.01", "seconds was 0.02, and would be 0.01"),
        ("pup.urdf", hind_first(PUP.read_text()), "action 0 drove 'front_left_"),
    ],
    ids=["gain", "period", "order"],
)
def test_a_resume_refuses_other_joints(name, text, message, project, call, tmp_path):
    written(project / name, text)
    before = sorted(tmp_path.rglob("*"))
    assert message in call(train, "--experiment pup --train_for_env_steps 1e4", 2)
    assert sorted(tmp_path.rglob("*")) == before


def test_other_observations_are_refused(project, tmp_path):
    found = find_trained({"train_dir": str(tmp_path), "experiment": "pup"}).found
    shape = recorded_shape(found.contents.own)
    found.check_observed(shape)
    first, *rest = shape.observed
    for entries in ([*rest, first], [first._replace(name="other"), *rest], rest):
        with pytest.raises(UsageError, match="where it would now observe"):
            found.check_observed(type(shape)(**vars(shape) | {"observed": tuple(entries)}))


def test_init_from_refuses_shuffled_joints(project, call):
    written(project / "pup.urdf", hind_first(PUP.read_text()))
    text = call(train, f"--env {project}/pup.toml --experiment new --init_from pup", 2)
    assert 'Set robot.driven to ["front_left_' in text


def test_a_resume_takes_edited_weights_and_outlives_its_files(project, train_alone, latest):
    flags = {"small": False, "experiment": "pup"}
    written(project / "pup.toml", f"{TOML}[random]\nfriction = [0.5, 1.0]", "-4.0", "-5.0")
    (project / "pup.urdf").unlink()
    log = train_alone(train_for_env_steps=1000, **flags).succeed().log
    assert "rewards.slip -4 -> -5" in log and "random.friction [0.4, 1.2] -> [0.5, 1.0]" in log
    shutil.rmtree(project)
    assert "has changed" not in train_alone(train_for_env_steps=2000, **flags).succeed().log
    assert latest("pup")["sf_brax"]["task"]["settings"]["rewards.slip"] == -5


@pytest.mark.slow
def test_a_student_gets_its_teachers_task_as_training_left_it(project, train_alone, latest):
    written(project / "pup.toml", "no longer TOML")
    flags = {"teacher": "pup", "experiment": "student", "env_kwargs": '{"gait.lift": 0.04}'}
    train_alone(small=False, train_for_env_steps=0, **TINY, **flags).succeed()
    own, taught = (latest(name)["sf_brax"] for name in ("student", "pup"))
    assert own["parameters"] == {"gait.frequency": [1.8]}
    assert own["task"]["kwargs"] == {"gait.frequency": 1.5, "gait.lift": 0.04}
    assert all(own["task"][key] == taught["task"][key] for key in ("digest", "settings"))


def test_sac_keeps_a_buffer_of_old_rewards_and_does_not_learn_from_it(
    project, train_alone, tmp_path
):
    flags = {
        "small": False,
        "env": project / "pup.toml",
        "experiment": "sac",
        "algo": "SAC",
        **TINY,
    }
    train_alone(train_for_env_steps=0, replay_size=10_000, **flags).succeed()
    old = (tmp_path / "sac/checkpoint_p0/replay.npz").read_bytes()
    written(project / "pup.toml", TOML, "-4.0", "-5.0")
    assert "buffer starts empty" in train_alone(train_for_env_steps=600, **flags).succeed().log
    assert (tmp_path / "sac/checkpoint_p0/set_aside/replay.npz").read_bytes() == old
    assert np.load(tmp_path / "sac/checkpoint_p0/replay.npz")["count"] == 512


def test_a_download_reads_the_users_robot_and_checks_it(project, tmp_path):
    shutil.rmtree(tmp_path / "pup/robots")
    assert task_env(tmp_path / "pup").settings["rewards.slip"] == -4
    written(project / "pup.urdf", PUP.read_text(), *HEAVIER)
    with pytest.raises(UsageError, match="trained on another robot"):
        task_env(tmp_path / "pup")


def without_record(run):
    """As runs were stored before they had one."""
    (path,) = run.glob("checkpoint_p0/*.pth")
    state = torch.load(path, weights_only=True)
    del state["sf_brax"]["task"]
    torch.save(state, path)
    shutil.rmtree(run / "robots")


def test_an_older_run_keeps_its_rules_and_has_no_bundle_once_a_file_changes(
    project, call, tmp_path
):
    without_record(tmp_path / "pup")
    written(project / "pup.toml", TOML, "[rewards]", 'driven = ["hind_*", "front_*"]\n[rewards]')
    env = task_env(tmp_path / "pup")
    assert env.scene.robot.driven == tuple(range(12))
    assert EXACT_HARDWARE.items() <= env.settings.items() and env.settings["gait.stops"] == 0
    assert env.settings["rewards.stand"] == 0 and env.settings["rewards.slip"] == -4
    assert f"did: {project}/pup.toml. Put back" in call(export, "--experiment pup --bundle b", 2)
    shutil.rmtree(tmp_path / "pup/env_code")
    assert "has no record of its env's files" in call(export, "--experiment pup --bundle b", 2)


def test_a_task_in_python_has_no_bundle_once_its_code_changes(project, train_alone, call):
    code = f"from sf_brax.tasks import velocity\ntask = velocity({str(project / 'pup.urdf')!r})\n"
    path = written(project / "mine.py", code)
    train_alone(small=False, env=f"{path}:task", train_for_env_steps=0, **TINY).succeed()
    written(project / "pup.urdf", PUP.read_text(), *HEAVIER)
    path.write_text(f"{code}# edited\n")
    assert f"did: {path}. Put back" in call(export, "--experiment task --bundle b", 2)


def test_the_stored_sample_plays_without_any_file(call, tmp_path):
    shutil.copytree(DATA / "task_1", tmp_path / "pup")
    env, masses = task_env(tmp_path / "pup"), re.findall(r'<mass value="(.*?)"', PUP.read_text())
    assert (
        env.scene.robot.column("kp").tolist() == [5.59] * 12 and env.settings["rewards.slip"] == -4
    )
    assert env.scene.robot.mass == pytest.approx(sum(map(float, masses)))
    assert env.settings["gait.stops"] == env.settings["random.imu_tilt"] == 0
    assert result(call) > 0
