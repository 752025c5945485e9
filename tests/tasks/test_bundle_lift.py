"""An arm's bundle lifts what its tracker sees, and holds still when it cannot trust that."""

import csv

import numpy as np
import pytest

from tests.tasks.bundle_rig import BACKSPACE, ENTER, SAMPLES, Scripted, with_todays_code
from tests.tasks.test_bundle import run, run_py

FOLDER = SAMPLES / "lift"
ABOUT = run.described(FOLDER)[0]
LOW, HIGH = np.transpose(list(ABOUT["commands"].values()))
GOAL = (LOW + [0.3, 0.8, 0.6] * (HIGH - LOW)).tolist()
START = {("passive", 20): ENTER, ("wait", 20): ENTER}


def miss(robot, goal=GOAL):
    return np.linalg.norm(robot.data.body("cube").xpos - goal)


def spoiling(change):
    """Return an event after which the tracker gives what `change` makes of that step's pose."""

    def spoil(robot):
        spoilt = change(robot._tracked())
        robot._tracked = lambda: spoilt and spoilt._replace(time=spoilt.time or robot.now())

    return spoil


def mend(robot):
    del robot._tracked


def test_run_py_lifts_logs_the_object_and_refuses_an_untrained_goal(tmp_path):
    folder = with_todays_code("lift", tmp_path / "bundle")
    done = run_py(folder, f"--goal {' '.join(map(str, GOAL))} --seconds 4 --log {tmp_path}/a.csv")
    assert done.returncode == 0 and "The object rose by" in done.stdout, done.stderr
    rows = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    last = [row for row in rows if row["state"] == "policy"][-1]
    assert [float(last[f"object/{x}"]) for x in "xyz"] == pytest.approx(GOAL, abs=0.03)
    assert "goal's z was trained from" in run_py(folder, f"--goal {GOAL[0]} 0 9").stderr


def test_it_follows_a_goal_that_moves_and_keeps_its_grip_at_the_end():
    robot, other = Scripted(FOLDER), (LOW + HIGH) / 2
    robot.goal = lambda: GOAL if robot.now() < 5 else other
    robot.script["policy", 79] = lambda x: setattr(x, "first_miss", miss(x))
    robot.play(seconds=6)
    assert robot.visited() == ["ramp", "policy", "hold"] and not robot.controller.fault
    assert robot.first_miss < 0.03 and miss(robot, other) < 0.03 < miss(robot)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: x, "s old"),
        (lambda x: None, "does not see"),
        (lambda x: x._replace(time=1e9), "by the clock"),
        (lambda x: x._replace(time=0, position=np.full(3, np.nan)), "not three numbers"),
        (lambda x: x._replace(time=0, position=1000 * x.position), "out of reach"),
        (lambda x: x._replace(time=0, orientation=np.zeros(4)), "not a unit quaternion"),
    ],
)
def test_a_bad_tracker_stops_the_arm_with_the_object_in_its_hand(change, cause):
    robot = Scripted(FOLDER, {("policy", 60): spoiling(change)}).play(GOAL, 5)
    assert robot.visited() == ["ramp", "policy", "wait", "hold"] and cause in robot.controller.fault
    blind_seconds = (robot.states.count("policy") - 60) * ABOUT["control_seconds"]
    assert blind_seconds <= ABOUT["skill"]["stale_tracker_seconds"] * (cause == "s old")
    assert miss(robot) < 0.04 and robot.gains("hold").all()


def test_a_tracker_that_comes_back_moves_nothing_until_the_operator_steps_on():
    script = {("policy", 4): spoiling(lambda x: None), ("wait", 40): ENTER, ("wait", 50): mend}
    script |= {("wait", 90): ENTER, ("policy", 84): BACKSPACE}
    robot = Scripted(FOLDER, START | script).play(GOAL, attended=True)
    assert robot.states.count("wait") == 90 and miss(robot) < 0.03
    assert np.ptp(robot.during("wait", robot.poses)[35:], axis=0).max() < 0.005


def test_without_a_tracker_the_policy_never_starts():
    robot = Scripted(FOLDER, {("ramp", 1): spoiling(lambda x: None)}).play(GOAL, 1)
    assert robot.visited() == ["ramp", "wait", "hold"] and "not see" in robot.controller.fault


def test_space_holds_the_arm_where_it_is():
    robot = Scripted(FOLDER, START | {("policy", 4): b" "}).play(GOAL, attended=True)
    poses = robot.during("hold", robot.poses)
    assert len(poses) == 20 and abs(poses[-1] - robot.during("policy", robot.poses)[-1]).max() < 0.1
    assert robot.gains("hold").all() and not np.ptp(robot.targets("hold"), axis=0).any()


def test_nothing_is_sent_to_an_arm_that_was_never_read():
    robot = Scripted(FOLDER)
    sensors = robot.read()
    robot.read = lambda: sensors._replace(joint_positions=sensors.joint_positions * np.nan)
    assert "NaN" in robot.play(GOAL, 1).controller.fault and not robot.sent
