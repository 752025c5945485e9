"""A bundle with a get-up policy gets up when it is told to, and only then."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from sf_brax.errors import UsageError
from sf_brax.tools.bundle.description import Wiring
from sf_brax.tools.bundle.of_recover import check_pair
from sf_brax.tools.bundle.runtime.pairing import paired
from tests.robots.models import PUP, loaded, pup_with
from tests.tasks.bundle_rig import BACKSPACE, ENTER, SAMPLES, Scripted, with_todays_code
from tests.tasks.test_bundle import bundle, run, run_py  # noqa: F401

ALONE = SAMPLES / "recover"
AHEAD = [0.3, 0, 0]


@pytest.fixture
def pair(request, tmp_path):
    """Today's walker, with the stored get-up policy."""
    folder = Path(shutil.copytree(request.getfixturevalue("bundle"), tmp_path / "pair"))
    shutil.copytree(ALONE, folder / "recovery")
    about = json.loads((folder / "policy.json").read_text())
    (folder / "policy.json").write_text(json.dumps(about | {"recovery": "recovery"}))
    return folder


def lying(folder, script=None, side="back"):
    (robot := Scripted(folder, script)).fall(side)
    return robot


def knock_over(robot):
    robot.fall("back")


@pytest.mark.parametrize("side", ["back", "front", "left", "right"])
def test_it_gets_up_and_then_walks(side, pair):
    robot = lying(pair, side=side).play(AHEAD, 2, get_up=True)
    assert robot.visited() == ["fallen", "get_up", "hand_over", "policy", "lie_down", "damp"]
    poses = robot.during("policy", robot.poses)
    assert poses[:, 2].min() > 0.15 and np.linalg.norm(poses[-1, :2] - poses[0, :2]) > 0.2
    first, lain = robot.targets("get_up")[0], robot.during("fallen", robot.poses)[-1, 7:]
    assert abs(first - lain).mean() < 0.5 * abs(robot.controller.pose - lain).mean()


def test_run_py_gets_up_without_a_walker(tmp_path):
    done = run_py(with_todays_code("recover", tmp_path / "bundle"), "--fallen back --seconds 1")
    assert done.returncode == 0 and "Got up in" in done.stdout, done.stderr


def test_lying_on_its_flank_is_a_fall_though_it_is_under_the_tilt_of_a_fault(pair):
    def pin(robot):
        robot.fall("left")
        robot.model.dof_armature[:6], robot.data.qvel[:6] = 1e3, 0

    robot = Scripted(pair, {("policy", 20): pin}).play(AHEAD, 2)
    assert not robot.controller.has_tilted(robot.read())
    assert robot.states.count("policy") == 20 + 15 and "nobody" in robot.controller.fault


@pytest.mark.parametrize("side", ["back", "left"])
def test_it_does_not_get_up_unasked(side, pair):
    robot = lying(pair, side=side).play(AHEAD, 2)
    assert "nobody is there" in robot.controller.fault and not np.any([x.kp for x in robot.sent])


def test_a_flag_allows_one_attempt_only(pair):
    robot = lying(pair, {("policy", 20): knock_over}).play(AHEAD, 2, get_up=True)
    assert robot.visited()[-2:] == ["policy", "damp"] and "nobody" in robot.controller.fault


def test_with_an_operator_even_the_flag_waits(pair):
    script = {("passive", 40): ENTER, ("fallen", 300): BACKSPACE}
    robot = lying(pair, script).play(AHEAD, attended=True, get_up=True)
    assert robot.visited() == ["passive", "fallen", "damp"] and not robot.gains("fallen").any()


def test_after_a_fall_it_damps_forgets_an_early_word_and_stands_still_once_up(pair):
    script = {("passive", 40): ENTER, ("stand", 40): ENTER, ("policy", 50): knock_over}
    script |= {("fallen", 5): ENTER, ("fallen", 150): ENTER, ("policy", 100): BACKSPACE}
    robot = Scripted(pair, script).play(AHEAD, attended=True)
    assert robot.visited()[3:-2] == ["policy", "fallen", "get_up", "hand_over", "policy"]
    assert len(gains := robot.gains("fallen")) == 150 and not gains.any()
    commands = robot.during("policy", robot.commands)
    assert (commands[:50] == AHEAD).all() and not commands[50:].any()


def test_a_robot_that_is_held_down_gives_up_gently_and_waits(pair):
    script = {("passive", 40): ENTER, ("fallen", 50): ENTER, ("fallen", 200): BACKSPACE}
    robot = lying(pair, script)
    robot.model.dof_armature[:6] = 1e3
    robot.release = lambda: None
    robot.play(attended=True)
    assert robot.visited() == ["passive", "fallen", "get_up", "fallen", "damp"]
    tried, gains = round(robot.of_recovery["skill"]["get_up_seconds"] / 0.02), robot.gains("get_up")
    assert gains[:tried].all() and (np.diff(gains[tried:, 0]) < 0).all() and not gains[-1].any()


@pytest.mark.parametrize(("key", "steps"), [(b" ", 10), (BACKSPACE, 11 + 75)])
def test_the_operator_can_end_a_get_up(key, steps, pair):
    script = {("passive", 40): ENTER, ("fallen", 50): ENTER, ("get_up", 10): key}
    robot = lying(pair, script).play(attended=True)
    assert robot.visited()[-2:] == ["get_up", "damp"] and robot.states.count("get_up") == steps


def test_a_joint_that_the_walker_had_locked_is_held_there():
    recovery = run.described(ALONE)[0]
    knee, *others = recovery["joints"][2:] + recovery["joints"][:2]
    walker = recovery | {"joints": others, "locked_joints": {knee["name"]: -1.0}}
    first, second = paired(walker | {"driven": [x["name"] for x in others]}, recovery)
    assert second["joints"] == [*others, knee] and not first["locked_joints"]
    skill = run.Controller(first | {"skill": {"kind": "velocity"}}, ALONE).skill
    assert skill.targets(np.ones(11))[-1] == -1
    moved = run.Controller(second, ALONE).skill.driven
    assert [second["joints"][k]["name"] for k in moved] == recovery["driven"]


def test_policies_of_different_robots_or_rates_are_refused(tmp_path):
    walker = Wiring(None, {}, [], "imu", 0.02, [], {}, {}, robot=loaded(PUP))
    recovery = dataclasses.replace(walker, skill={"kind": "recover"})
    check_pair(walker, dataclasses.replace(recovery, robot=loaded(PUP, kp=3.0)))
    weaker = loaded(pup_with(tmp_path, 'effort="6"', 'effort="5"'))
    for change, message in [
        ({"robot": weaker}, "torque_limit of .* is 6, and 5"),
        ({"control_seconds": 0.01}, "same control.seconds"),
        ({"skill": walker.skill}, "must name a run of a recover: task"),
    ]:
        with pytest.raises(UsageError, match=message):
            check_pair(walker, dataclasses.replace(recovery, **change))
    with pytest.raises(UsageError, match="of a velocity: task"):
        check_pair(recovery, recovery)
