"""A bundle plays clips from standing to standing. Its sample has a loop, and the pup's dance."""

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.robots.models import EXAMPLES
from tests.tasks.bundle_rig import BACKSPACE, ENTER, SAMPLES, Scripted, with_todays_code
from tests.tasks.test_bundle import run_py

FOLDER = SAMPLES / "motion"
START = {("passive", 40): ENTER, ("stand", 40): ENTER}


def clip_of(robot, name):
    return next(x for x in robot.about["skill"]["clips"] if x["name"] == name)


def rows(robot):
    return robot.during("clip", robot.commands)[:, 0].astype(int)


def yaws(qpos):
    return np.unwrap(Rotation.from_quat(qpos[:, [4, 5, 6, 3]]).as_euler("ZYX")[:, 0])


def turn(robot, angle):
    mujoco.mju_mulQuat(
        robot.data.qpos[3:7], [np.cos(angle / 2), 0, 0, np.sin(angle / 2)], robot.data.qpos[3:7] + 0
    )
    robot.forget()


def test_run_py_plays_each_clip_once_and_names_them(tmp_path):
    folder = with_todays_code("motion", tmp_path / "bundle")
    done = run_py(folder, "--seconds 1")
    assert done.returncode == 0 and done.stdout.count("Played") == 2, done.stderr
    assert "no clip 'jig', only bow, dance" in run_py(folder, "--clips jig").stderr


@pytest.mark.parametrize("heading", [0, 2.5])
def test_it_dances_the_clips_file_from_any_heading(heading):
    turn(robot := Scripted(FOLDER), heading)
    robot.play(clips=["dance"])
    assert robot.visited() == ["ramp", "policy", "clip", "policy", "lie_down", "damp"]
    clip, asked = clip_of(robot, "dance"), np.loadtxt(EXAMPLES / "pup_dance.csv", delimiter=",")
    assert rows(robot).tolist() == [*range(clip["start"], clip["end"])]
    poses = robot.during("clip", robot.poses)
    danced = poses[clip["first"] - clip["start"] - 1 :][: len(asked)]
    assert abs(danced[:, 7:] - asked[:, 7:]).mean() < 0.06
    twists = Rotation.from_quat(asked[:, 3:7]).as_euler("ZYX")[:, 0]
    assert abs(yaws(danced) - heading - twists).max() < 0.15 < twists.max()
    assert abs(poses[[0, -1], 7:] - robot.controller.pose).max() < 0.2


def test_a_standing_robot_does_not_fight_being_turned():
    script = {("policy", 50): lambda x: turn(x, 1.5), ("policy", 150): BACKSPACE}
    robot = Scripted(FOLDER, START | script).play(attended=True)
    assert not robot.controller.fault and "clip" not in robot.states
    assert abs(robot.controller.skill.heading - yaws(np.array(robot.poses))[-1]) < 0.2


def test_a_loop_repeats_until_the_operator_ends_it_and_the_next_clip_waits():
    script = {("policy", 40): ENTER, ("clip", 220): ENTER, ("policy", 200): BACKSPACE}
    robot = Scripted(FOLDER, START | script).play(attended=True)
    bow = clip_of(robot, "bow")
    cycle = [*range(bow["first"] + 1, bow["last"] + 1)]
    lead_in, lead_out = range(bow["start"], bow["first"] + 1), range(bow["last"] + 1, bow["end"])
    assert rows(robot).tolist() == [*lead_in, *3 * cycle, *lead_out]
    assert robot.visited().count("clip") == 1 and not robot.controller.fault


@pytest.mark.parametrize(("key", "more"), [(b"x", {("policy", 120): BACKSPACE}), (BACKSPACE, {})])
def test_a_clip_that_is_stopped_fades_into_standing(key, more):
    script = {("policy", 10): b"d", ("policy", 40): ENTER, ("clip", 100): key} | more
    robot = Scripted(FOLDER, START | script).play(attended=True)
    assert rows(robot)[0] == clip_of(robot, "dance")["start"] and len(rows(robot)) == 101 + 75
    assert abs(robot.during("clip", robot.poses)[-1, 7:] - robot.controller.pose).max() < 0.2
    assert robot.visited()[-2:] == ["lie_down", "damp"] and not robot.controller.fault


def test_it_is_not_stopped_where_the_clip_is_far_from_upright(tmp_path):
    folder = with_todays_code("motion", tmp_path / "bundle")
    robot = Scripted(folder, START | {("policy", 40): ENTER, ("clip", 60): BACKSPACE})
    with np.load(folder / "tape.npz") as file:
        tape = dict(file)
    tape["height"][clip_of(robot, "dance")["start"] :][100:150] /= 2
    np.savez(folder / "tape.npz", **tape)
    robot.play(attended=True, clips=["dance"])
    assert np.flatnonzero(robot.during("clip", robot.commands)[:, 2])[0] == 151


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [(lambda x: np.roll(x, -1), "with w first"), (lambda x: None, "gives no orientation")],
)
def test_a_wrong_orientation_is_named_before_the_robot_moves(spoil, cause):
    turn(robot := Scripted(FOLDER), 1.0)
    sensors = robot.read()
    robot.read = lambda: sensors._replace(orientation=spoil(sensors.orientation))
    assert cause in robot.play().controller.fault and robot.visited() == ["damp"]


def test_a_fall_in_a_clip_damps():
    def tip(robot):
        robot.data.qpos[2:7] = 0.3, 0.7, 0.7, 0, 0

    robot = Scripted(FOLDER, {("clip", 50): tip}).play()
    assert "tilted" in robot.controller.fault and robot.visited()[-2:] == ["clip", "damp"]
