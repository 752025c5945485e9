"""What `lift:` infers of an arm, against distances and poses that C MuJoCo measures."""

import dataclasses
import itertools
import json
import re

import mujoco
import numpy as np
import pytest

from sf_brax.errors import UsageError
from sf_brax.robot import main
from sf_brax.robots.arm import arm_settings, ready_to_lift
from sf_brax.robots.settings import robot_settings
from tests.robots.models import EXAMPLES, PICKER, PUP, said, written

_ARM = """<mujoco><compiler angle="radian"/>
<default><joint range="-2.5 2.5" axis="0 1 0"/><geom type="capsule" size="0.02"/></default>
<worldbody><body name="foot"><geom type="box" size=".05 .05 .02" pos="0 0 .02"/>
<body name="a" pos="0 0 .04"><joint name="j1" axis="0 0 1"/><geom fromto="0 0 0 0 0 .1"/>
<body name="b" pos="0 0 .1"><joint name="j2"/><geom fromto="0 0 0 0 0 .3"/>
<body name="c" pos="0 0 .3"><joint name="j3"/><geom fromto="0 0 0 .3 0 0"/>
<body name="d" pos=".3 0 0"><joint name="j4"/><geom fromto="0 0 0 .04 0 0"/>
<body name="e" pos=".06 0 0"><joint name="j5" axis="1 0 0"/>
<geom type="box" size=".01 .05 .02"/>{}
</body></body></body></body></body></body></worldbody></mujoco>"""
_PAD = '<geom name="{name}" type="box" size=".035 .004 .01" pos="{x} {y} 0"/>'


def finger(name, y, joint, z=0):
    pad = _PAD.format(name=name, x=0.035, y=0)
    return f'<body name="{name}" pos=".01 {y} {z}"><joint name="{name}" {joint}/>{pad}</body>'


def slider(name, side, z=0, stroke=0.03):
    return finger(name, 0.004 * side, f'type="slide" axis="0 {side} 0" range="0 {stroke}"', z)


def hinged(name, side):
    return finger(name, 0.015 * side, f'axis="0 0 {side}" range="-.4 .4"')


SLIDERS = slider("p", 1) + slider("q", -1)
# No name says what a part is. Each hand has the links that are its fingers.
HANDS = {
    "sliders": (SLIDERS, ["p", "q"]),
    "hinges": (hinged("p", 1) + hinged("q", -1), ["p", "q"]),
    "jaw": (_PAD.format(name="p", x=0.045, y=0.015) + hinged("q", -1), ["e", "q"]),
}


def arm_file(folder, hand=SLIDERS, *changes):
    return written(folder / "arm.xml", _ARM.format(hand), *changes)


def ready(path, **settings):
    """A double underscore stands for a dot."""
    given = {name.replace("__", "."): value for name, value in settings.items()}
    return ready_to_lift(str(path), arm_settings(given), robot_settings(given))


def posed(model, arm, angles, share_open=1):
    data, gripper = mujoco.MjData(model), arm.gripper
    data.qpos[: len(angles)] = angles
    data.qpos[list(gripper.joints)] = gripper.poses[-share_open]
    mujoco.mj_forward(model, data)
    return data


@pytest.mark.parametrize("name", HANDS)
def test_the_fingers_are_found_by_shape_and_close_until_they_meet(name, tmp_path):
    arm = ready(path := arm_file(tmp_path, HANDS[name][0]))
    assert list(arm.settings.fingers) == HANDS[name][1]
    assert arm.robot.links[arm.gripper.hand].name == "e"
    model = mujoco.MjModel.from_xml_path(str(path))
    pads = model.geom("p").id, model.geom("q").id
    closed, opened = (posed(model, arm, arm.chain.ready, x) for x in (0, 1))
    assert abs(mujoco.mj_geomDistance(model, closed, *pads, 1, None)) < 0.001
    # The opening is the gap between the outermost third of each finger.
    tips = [opened.geom_xpos[k] + 0.0105 * opened.geom_xmat[k, ::3] for k in pads]
    assert arm.gripper.opening == pytest.approx(np.linalg.norm(tips[0] - tips[1]) - 0.008, abs=2e-3)
    assert arm.settings.size == pytest.approx(arm.gripper.opening / 2, abs=1e-3)


@pytest.mark.parametrize("orientation", [[0, 0, 0], [0, 0, 90]])
def test_the_hand_points_down_at_every_corner_of_the_workspace(orientation):
    arm = ready(PICKER, robot__orientation=orientation)
    model, space = arm.robot.original_spec(None, 0.01).compile(), arm.workspace
    assert np.argmax(abs(np.array(arm.settings.place))) == (orientation[2] == 90)
    corners = [x for box in (space.places, space.goals) for x in itertools.product(*box.T)]
    for corner in corners:
        angles = arm.chain.ready
        for _ in range(40):
            angles = arm.chain.towards(angles, np.append(corner, space.ready[3]), 0.05)
        hand = posed(model, arm, angles).body("hand")
        down = -hand.xmat.reshape(3, 3)[:, 2]
        assert down[2] < -0.999  # the file's fingertips are 86 mm from the hand's joint
        np.testing.assert_allclose(hand.xpos + (0.086 - arm.settings.depth) * down, corner, 0, 1e-3)


def test_given_settings_replace_the_inferred_ones():
    given = {"size": 0.03, "mass": 0.2, "force": 10, "table": -0.05, "place": [0.25, 0.1]}
    arm = ready(PICKER, **{f"lift__{k}": x for k, x in given.items()}, robot__kp__elbow=7)
    assert {f"lift.{k}": x for k, x in given.items()}.items() <= arm.settings.by_name().items()
    np.testing.assert_allclose(arm.workspace.places.mean(0), [0.25, 0.1, -0.035], atol=1e-4)
    # One motor moves both fingers, and so bears both of their forces.
    assert arm.robot.motors["grip"].torque_limit == 20 and arm.robot.motors["elbow"].kp == 7
    assert "edges of 3.0 cm, and weighs 200 g" in said(arm.robot)


def test_named_fingers_settle_a_hand_of_three(tmp_path):
    path = arm_file(tmp_path, SLIDERS + slider("r", 1, z=0.03))
    with pytest.raises(UsageError, match="'e' has more than two fingers"):
        ready(path)
    assert ready(path, lift__fingers=["q", "p"]).gripper.opening == pytest.approx(0.06)


@pytest.mark.parametrize(
    ("file", "settings", "message"),
    [
        (EXAMPLES / "arm.xml", {}, "arm.xml seems to have no gripper"),
        (PUP, {}, "pup.urdf seems to have no gripper"),
        ("", {}, "seems to have no gripper"),
        (slider("p", 1, stroke=0.001) + slider("q", -1, stroke=0.001), {}, "could hold nothing"),
        (SLIDERS.replace('range="0 0.03"', 'limited="false"'), {}, "'p' needs limits"),
        (PICKER, {"lift__size": 35}, "lift.size is 35 m, and the gap between the fingers goes"),
        (PICKER, {"lift__mass": -1}, "lift.mass must be a positive number, not -1"),
        (PICKER, {"lift__fingers": "left_finger"}, "must be the names of two links"),
        (PICKER, {"lift__fingers": ["left_fingr", "hand"]}, "Did you mean left_finger?"),
        (PICKER, {"lift__place": [2, 0]}, "cannot point down at a table at the height 0 m around"),
        (PICKER, {"robot__passive": ["elbow"]}, "'elbow' has no motor of its own"),
    ],
    ids=range(11),
)
def test_an_arm_that_could_not_lift_is_refused(file, settings, message, tmp_path):
    with pytest.raises(UsageError, match=re.escape(message)):
        ready(arm_file(tmp_path, file) if isinstance(file, str) else file, **settings)


def test_the_command_shows_the_arm_of_training_and_writes_a_file_that_gives_it_again(
    tmp_path, capsys
):
    kwargs, path = json.dumps({"lift.size": 0.03}), tmp_path / "arm.toml"
    assert main([f"lift:{PICKER}", "--env_kwargs", kwargs, "--toml", str(path)]) == 0
    text = capsys.readouterr().out
    assert "open by 7.0 cm" in text and "edges of 3.0 cm" in text and "only training" not in text
    assert main([str(path), "--json"]) == 0
    motors = json.loads(capsys.readouterr().out)["motors"]
    for name, motor in ready(PICKER, lift__size=0.03).robot.motors.items():
        for key, value in dataclasses.asdict(motor).items():
            assert motors[name][key] == (None if value == np.inf else pytest.approx(value, abs=2e-3))
    assert main([f"lift:{EXAMPLES / 'arm.xml'}"]) == 2
