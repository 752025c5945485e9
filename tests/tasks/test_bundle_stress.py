"""Each trial of the stress table does what it says, and each figure measures what it says."""

import contextlib
import dataclasses
import functools
import json

import numpy as np
import pytest

from sf_brax import evaluate
from sf_brax.tools.bundle.stress.text import stress_text
from tests.tasks.test_bundle import STORED, bundle, run  # noqa: F401
from tests.tasks.test_bundle_controller import about, folder  # noqa: F401

table = pytest.importorskip("sf_brax.tools.bundle.stress.table")
episode = pytest.importorskip("sf_brax.tools.bundle.stress.episode")
STILL = table.Trial("", "", (0, 0, 0))


@pytest.fixture
def described(request):
    return request.getfixturevalue("about")


@pytest.fixture
def stressed(described, request):
    """It makes the pup with a trial's flaws, and holds it in `pose` for so many steps."""
    path = request.getfixturevalue("folder")
    stage, controller = table.stage_of(described, path), run.Controller(described, path)

    def make(steps=0, pose=controller.pose, **flaws):
        trial, rng = dataclasses.replace(STILL, **flaws), np.random.default_rng(0)
        robot = episode.Stressed(described, stage, trial, np.array([0, 1.0, 0]), rng)
        for _ in range(steps):
            robot.write(controller.hold(pose))
        return robot

    make.pose, make.controller, make.stage = controller.pose, controller, stage
    return make


def test_the_bundle_has_the_table_with_every_row(request):
    stored = json.loads((request.getfixturevalue("folder") / "stress.json").read_text())
    sample = json.loads((STORED.with_name("bundle_4") / "stress.json").read_text())
    assert stored.keys() == sample.keys() and stored["rows"][0].keys() == sample["rows"][0].keys()
    rows = {row["name"]: row for row in stored["rows"]}
    assert len(rows) == 22 and rows["turn_left"]["command"] == [0, 0, 1]
    assert not rows["nominal"]["falls"] and 0 < rows["nominal"]["peak_torque"] < 1.5
    assert rows["standing"]["drift"] is not None and rows["nominal"]["drift"] is None
    errors = [row["linear_error"] for row in stored["rows"] if not row["falls"]]
    assert len(set(errors)) == len(errors)
    assert "| motors at 70% " in stress_text(stored)


def test_rows_are_the_same_in_other_processes(described, request):
    path = request.getfixturevalue("folder")
    stage = table.stage_of(described, path)
    row = functools.partial(table._row, described, path, stage, 1, 0)
    trials = [table.Trial("", "", (speed, 0, 0), seconds=0.5) for speed in (0, 0.2, 0.4)]
    with contextlib.closing(table.Players(1)) as players:
        (other,) = players._others
        shared = players.rows(row, trials)
        assert [other.call("play", trial) for trial in trials] == shared == list(map(row, trials))


def test_evaluate_holds_the_command(pup, call):
    output = call(
        evaluate, "--experiment pup --stress --json --command 0.2 0 0 --max_num_episodes 1"
    )
    values = json.JSONDecoder().raw_decode(output)[0]
    commands = [row["command"] for row in values["rows"]]
    assert commands == [[0.2, 0, 0]] * 12 + [[0, 0, 0]] * 3 and values["physics"] == "mujoco"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--experiment pup --save_trajectories a.npz", "Leave out --save_trajectories"),
        ("--experiment pup --physics mjx", "Leave out --physics=mjx"),
        ("--experiment pup --max_num_episodes 65", "at most 64"),
        (f"--train_dir {STORED.parent} --experiment format_1", "that has a bundle"),
    ],
)
def test_what_it_cannot_do_is_refused(flags, message, pup, call):
    assert message in call(evaluate, f"--stress {flags}", 2)


def test_actions_and_readings_come_later(stressed):
    goal = stressed.pose + 0.5
    usual, late = (np.array(stressed(4, goal, delay=x).episode.torques)[:, 1] for x in (0, 0.04))
    assert (late > 1).argmax() - (usual > 1).argmax() == 8  # physics steps
    early, late = stressed(3, goal).read(), stressed(4, goal, sensor_delay=0.02).read()
    np.testing.assert_allclose(np.concatenate(early[1:5]), np.concatenate(late[1:5]), atol=1e-9)


def test_weak_motors_give_less_below_their_limit_and_at_it(stressed):
    for reach in (0.3, 2.0):
        goal = stressed.pose + reach * np.eye(12)[1]
        usual, weak = (np.array(stressed(1, goal, strength=x).episode.torques) for x in (1, 0.5))
        assert weak[:, 1].max() / usual[:, 1].max() == pytest.approx(0.5, abs=0.03)


def test_servos_follow_their_wrong_encoders(stressed):
    usual, robot = stressed(), stressed(offset=0.1)
    for each in (usual, robot):
        each.model.opt.gravity[:], each.model.dof_frictionloss[:] = 0, 0
        each.hang()
        for _ in range(30):
            each.write(stressed.controller.hold(stressed.pose))
    np.testing.assert_allclose(robot.read().joint_positions, stressed.pose, atol=2e-3)
    np.testing.assert_allclose(abs(robot.data.qpos - usual.data.qpos)[7:], 0.1, atol=2e-3)


def test_the_imu_is_off_by_as_much_as_is_said(stressed):
    usual = stressed().read()
    assert np.arccos(stressed(imu_tilt=0.05).read().gravity @ usual.gravity) == pytest.approx(0.05)
    bias = stressed(gyro_bias=0.1).read().angular_velocity - usual.angular_velocity
    assert np.linalg.norm(bias) == pytest.approx(0.1)


def test_payload_and_frictions_reach_the_physics(stressed):
    usual, robot = stressed(5), stressed(5, payload=0.2, floor_friction=0.3, joint_friction=0.03)
    assert robot.model.body_subtreemass[1] == pytest.approx(1.2 * usual.model.body_subtreemass[1])
    assert set(robot.data.contact.friction[:, 0]) == {0.3}
    added = robot.model.dof_frictionloss - usual.model.dof_frictionloss
    np.testing.assert_allclose(added[6:], 0.03 * 6)


def test_the_step_lies_in_the_way_and_bears_the_robot(stressed):
    heights = []
    for step in (0, 0.03):
        robot = stressed(step=step)
        robot.data.qpos[1:3] += 0.85, step
        for _ in range(25):
            robot.write(stressed.controller.hold(stressed.pose))
        heights.append(robot.data.qpos[2])
        assert np.abs(robot.episode.foot_heights[-1]).max() < 0.003
    assert heights[1] - heights[0] == pytest.approx(0.03, abs=0.003)


def test_legs_that_cross_touch_and_a_trunk_that_comes_down_has_fallen(stressed):
    assert len(stressed.stage.feet) == 4 and not any(stressed(10).episode.legs_touch)
    robot, inwards = stressed(), np.zeros(12)
    inwards[[0, 3]] = -0.7, 0.7
    robot.model.opt.gravity[:] = 0
    robot.hang()
    for _ in range(20):
        robot.write(stressed.controller.hold(stressed.pose + inwards))
    assert any(robot.episode.legs_touch) and not robot.episode.fall
    assert stressed(50, stressed.controller.rest).episode.fall == "the trunk came down"


def test_a_push_changes_the_speed_every_two_seconds(stressed):
    stressed.controller.scale[:] = 0
    trial, rng = dataclasses.replace(STILL, push=0.3, seconds=2.5), np.random.default_rng(0)
    played = episode.play(stressed.controller, stressed.stage, trial, np.zeros(3), rng)
    speeds = np.hypot(*np.array(played.velocities).T[:2])
    assert (np.flatnonzero(np.diff(speeds) > 0.1) + 1).tolist() == [100, 200]


def test_the_figures_of_episodes_whose_answers_are_known(described):
    for joint in described["joints"]:
        joint["speed_limit"] = 20
    steps, heights = np.arange(300), np.zeros((300, 2))
    heights[10:20, 0] = 0.5  # before it has settled
    heights[150:155, 0], heights[200:210, 1], heights[250, 1] = 0.04, 0.06, 0.01
    whole = episode.Episode(
        np.zeros(3),
        velocities=[[0.1 + 0.3 * (-1) ** k, 0, -0.2] for k in steps],
        places=[[0.001 * min(k, 200), 0] for k in steps],
        foot_heights=heights.tolist(),
        legs_touch=list(steps % 100 < 5),
        torques=[-3 * np.eye(12)[4]],
        speeds=[5 * np.eye(12)[2]],
    )
    fallen = episode.Episode(np.zeros(3), "it fell", legs_touch=[True], torques=[np.full(12, 9)])
    figures = table.summed_up(described, 0.25, [whole, fallen])
    assert figures.pop("causes") == ["it fell"]
    assert figures == pytest.approx(
        {"falls": 1, "linear_error": 0.3, "net_error": 0.1, "yaw_error": 0.2, "leg_contacts": 4}
        | {"peak_torque": 0.5, "peak_torque_joint": "front_right_pitch"}
        | {"peak_speed": 0.25, "peak_speed_joint": "front_left_knee"}
        | {"foot_lift": 0.05, "foot_lifts": 3, "drift": 0.1}
    )
    assert table.summed_up(described, 0.25, [fallen])["linear_error"] is None


def test_an_ankle_close_to_the_floor_is_no_foot(tmp_path):
    ankle = """<body pos="0 {} -0.97"><joint/><geom size="0.01"/><body><joint axis="1 0 0"/>
    <geom type="box" size="0.1 0.03 0.005" pos="0 0 -0.025"/></body></body>"""
    robot = f'<body><freejoint/><geom size="0.1"/>{ankle.format(0.1)}{ankle.format(-0.1)}</body>'
    world = f'<worldbody><geom name="floor" type="plane" size="1 1 1"/>{robot}</worldbody>'
    (tmp_path / "model.xml").write_text(f"<mujoco>{world}</mujoco>")
    start = {"start": [0, 0, 5, 1, *[0] * 7]}
    stage = table.stage_of({"model": "model.xml", "simulation": start}, tmp_path)
    assert stage.feet == [[3], [5]] and stage.height == pytest.approx(1)
    assert stage.legs.tolist() == [-1, -1, 0, 0, 1, 1, -1]
