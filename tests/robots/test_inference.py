"""What is worked out of a robot, checked in C MuJoCo."""

import importlib.util
import re
from pathlib import Path

import mujoco
import numpy as np
import pytest

from sf_brax.errors import UsageError
from sf_brax.robots.report import report
from sf_brax.robots.standing import stand
from tests.robots.models import BIPED, EXAMPLES, PUP, loaded, pup_with, written


@pytest.fixture
def biped(tmp_path):
    return written(tmp_path / "biped.xml", BIPED)


def standing(spec):
    model = spec.compile()
    mujoco.mj_resetDataKeyframe(model, data := mujoco.MjData(model), 0)
    mujoco.mj_forward(model, data)
    return model, data


def gaps_to_the_ground(robot, spec):
    model, data = standing(spec)
    own = [np.flatnonzero(model.geom_bodyid == leg.foot + 1) for leg in robot.legs]
    return [min(mujoco.mj_geomDistance(model, data, 0, k, 1, None) for k in x) for x in own]


@pytest.mark.parametrize("name", ["pup", "biped"])
def test_the_pose_has_every_foot_on_the_ground_under_the_weight(name, biped):
    robot = loaded(PUP if name == "pup" else biped)
    for spec in (robot.simple_spec(None, 0.005), robot.original_spec(None, 0.005)):
        np.testing.assert_allclose(gaps_to_the_ground(robot, spec), 0, atol=1e-3)
    model, data = standing(robot.simple_spec(None, 0.005))
    feet = data.geom_xpos[model.geom_condim == 3]
    np.testing.assert_allclose(feet[:, :2].mean(0), data.subtree_com[1, :2], atol=0.015)
    assert not (stood := stand(robot, 0.005)).problem
    assert 0.85 * robot.height < stood.height < robot.height


def test_a_biped_drives_its_legs_holds_its_arms_and_loses_its_wrists(biped):
    robot = loaded(biped)
    assert [leg.name for leg in robot.legs] == ["l_foot", "r_foot"] and robot.legs[0].is_flat
    held = [x.name for k, x in enumerate(robot.joints) if k not in robot.driven]
    assert held == ["l_shoulder", "r_shoulder"] and list(robot.locked) == ["l_wrist", "r_wrist"]
    assert robot.motors["l_knee"].pose > 0.4 and robot.joint_swap.signs == (-1, -1, 1, 1, 1) * 2
    text = report(robot, stand(robot, 0.005), "simple")
    assert "l_foot (left), r_foot (right)" in text and re.search(r"l_yaw .* -r_yaw", text)
    assert len(loaded(biped, locked=[], driven=["*"]).driven) == 14


@pytest.mark.parametrize("seed", range(4))
def test_names_mean_nothing_and_a_scaled_robot_gets_scaled_gains(seed, tmp_path):
    rng, text = np.random.default_rng(seed), PUP.read_text()
    for word in ("front", "hind", "left", "right", "foot", "knee", "trunk", "hip"):
        text = text.replace(word, f"x{rng.integers(10**6)}")
    size, density = rng.uniform(0.5, 3, 2)
    mass = density * size**3
    factors = {"xyz|size|radius|length": size, "value": mass, "i[xyz]{2}": mass * size**2}
    for names, factor in (factors | {"effort": mass * size}).items():

        def scaled(match, factor=factor):
            return f'{match[1]}="{" ".join(str(float(x) * factor) for x in match[2].split())}"'

        text = re.sub(rf'\b({names})="([^"]*)"', scaled, text)
    robot, pup = loaded(written(tmp_path / "a.urdf", text)), loaded(PUP)
    np.testing.assert_allclose(robot.column("pose"), pup.column("pose"), atol=0.01)
    np.testing.assert_allclose(robot.column("kp"), pup.column("kp") * mass * size, rtol=0.01)
    assert robot.joint_swap == pup.joint_swap and not stand(robot, 0.005).problem


def test_a_fallen_robot_lies_on_its_balls_about_as_on_its_own_shapes():
    robot, heights = loaded(PUP), []
    for spec in (robot.simple_spec(None, 0.005), robot.original_spec(None, 0.005)):
        model, data = standing(spec)
        data.qpos[3:7] = 0, 1, 0, 0
        mujoco.mj_step(model, data, 200)
        heights.append(data.qpos[2])
    np.testing.assert_allclose(heights, 0.035, atol=0.003)


def test_each_choice_can_be_overridden(tmp_path):
    robot = loaded(PUP, kp=9, **{"kp__*_knee": 11, "pose__*_roll": 0.0, "pose__hind_left_knee": -1})
    assert robot.column("kp").tolist() == [9, 9, 11] * 4 and robot.joint_swap is None
    assert robot.motors["hind_left_knee"].pose == -1 and "knee does not stand" in robot.changes[-1]
    assert loaded(PUP, crouch=0.5).height < 0.75 * loaded(PUP).height
    assert [x.name for x in loaded(PUP, feet=["hind*foot"]).legs] == [
        f"hind_{side}_foot" for side in ("left", "right")
    ]
    pairs = {f"mirror__{x}_left_knee": f"{x}_right_knee" for x in ("front", "hind")}
    assert loaded(PUP, driven=["*knee"], **pairs).joint_swap.sources == (1, 0, 3, 2)
    turned = written(tmp_path / "a.xml", BIPED, 'pos="1 2 3"', 'euler="90 0 0"')
    assert len(loaded(turned, orientation=[-90, 0, 0]).legs) == 2


def test_a_keyframe_serves_if_its_knees_are_bent(biped):
    def with_key(knee):
        leg = f"0 0 {-knee / 2} {knee} {-knee / 2} 0.3 0"
        key = f'<key name="home" qpos="{"0 0 0 1 0 0 0 " * 2} {leg} {leg}"/>'
        return loaded(written(biped, BIPED, "</mujoco>", f"<keyframe>{key}</keyframe></mujoco>"))

    assert with_key(1.0).motors["l_knee"].pose == 1.0
    straight = with_key(0.0).motors
    assert straight["l_knee"].pose > 0.4 and straight["l_shoulder"].pose == 0.3


def test_a_robot_that_cannot_stand_names_the_joint_and_the_setting():
    problem = stand(loaded(PUP, torque_limit=0.1), 0.005).problem
    assert re.search(r"touches the ground.*_knee' gives way.*robot\.torque_limit", problem)


def test_a_placeholder_for_a_torque_limit_is_replaced_and_reported(tmp_path):
    robot = loaded(pup_with(tmp_path, 'effort="6"', 'effort="1000"'))
    assert robot.column("torque_limit")[0] < 6 and "front_left_roll" in robot.changes[0]


@pytest.mark.parametrize(
    ("path", "settings", "message"),
    [
        (EXAMPLES / "arm.xml", {}, "base 'pedestal' there are none.*robot.feet.*fixed arm"),
        (PUP, {"feet": ["front_left_fot"]}, "robot.feet names .* Did you mean front_left_foot"),
        (PUP, {"pose": 45}, "outside its limits, -0.7 to 0.7. Angles are in radians"),
        (PUP, {"kp": -1}, "robot.kp must be a positive number"),
        (PUP, {"kps": 1}, "no setting 'robot.kps'. Did you mean robot.kp"),
        (PUP, {"feet": "foot"}, "robot.feet must be a list of names"),
        (PUP, {"mirror__front_left_knee": "front_right_knee"}, "'front_left_roll' one partner"),
        (PUP, {"locked": ["*"]}, "No joint moves"),
    ],
)
def test_what_cannot_be_used_is_named_with_its_setting(path, settings, message):
    with pytest.raises(UsageError, match=message):
        loaded(path, **settings)


@pytest.mark.parametrize(
    ("file", "legs"),
    [("go1/xmls/go1_mjx.xml", 4), ("g1/xmls/scene_mjx_feetonly_flat_terrain.xml", 2)],
)
def test_playgrounds_models_stand_without_their_meshes(file, legs):
    if not (package := importlib.util.find_spec("mujoco_playground")):
        pytest.skip("Playground is not installed")
    robot = loaded(Path(package.origin).parent / "_src/locomotion" / file)
    assert len(robot.legs) == legs and len(robot.driven) == 12 and robot.joint_swap
    assert not stand(robot, 0.005).problem
