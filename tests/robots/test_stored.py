"""What earlier releases trained on or stored still gives the same robot."""

import json
from pathlib import Path

import mujoco
import numpy as np
import pytest

from sf_brax.robots import stored
from sf_brax.robots.inference import load_robot
from sf_brax.robots.settings import robot_settings
from sf_brax.tasks.scene import Scene
from tests.robots.generated import Part, Y, changed, mjcf, urdf, walker
from tests.robots.models import names, written

DATA = Path(__file__).parents[1] / "data/robots"
MIMIC = '<mimic joint="{}_knee" multiplier="-0.5"/>'
SLACK = '<joint name="{}_slack" axis="0 1 0" range="-.01 .01" damping=".02" armature=".01"/>'
ARM = Part("arm", "base", np.array([0.05, 0.15, 0.1]), 1.0, Y, (-1, 1))
# Today's rules read each of these differently.
FILES = {
    "wheels.urdf": urdf(walker(4, "wheel")),
    "mimic.urdf": urdf(
        changed(walker(2, "sole"), "_end", extra=lambda x: MIMIC.format(x.name[:2]))
    ),
    "lopsided.urdf": urdf([*walker(2, "sole"), ARM]).replace(' upper="0.6"', ""),
    "servos.xml": mjcf(
        changed(walker(), "_knee", extra=lambda x: SLACK.format(x.name)),
        actuator='position kp="60" kv="1"',
    ),
}


def described(robot):
    model = robot.simple_spec(None, 0.005).compile()
    arrays = "key_qpos", "actuator_biasprm", "dof_damping", "dof_armature", "jnt_range", "geom_size"
    numbers = {name: getattr(model, name).round(5).ravel() for name in arrays}
    return {name: x[x != 0].tolist() for name, x in numbers.items()} | {
        "driven": names(robot, robot.driven),
        "locked": list(robot.locked),
        "is_symmetric": bool(robot.joint_swap),
    }


@pytest.mark.parametrize("name", FILES)
def test_the_first_rules_give_the_robot_that_the_first_release_gave(name, tmp_path):
    """That release wrote `first_rules.json` from these files."""
    expected = json.loads((DATA / "first_rules.json").read_text())[name]
    path, settings = str(written(tmp_path / name, FILES[name])), robot_settings({})
    found = described(load_robot(path, settings, True, has_first_rules=True))
    for key, value in expected.items():
        assert found[key] == pytest.approx(value, abs=1.1e-3), key
    assert described(load_robot(path, settings, True)) != found


def test_a_robot_of_version_1_keeps_its_dry_friction():
    robot, _ = stored.from_bytes((DATA / "version_1.npz").read_bytes())
    model = robot.simple_spec(None, 0.005).compile()
    assert model.dof_frictionloss[6:].tolist() == [0.25] * 6 and model.nu == 6
    assert not robot.wheels and not robot.tied and np.isinf(robot.column("speed_limit")).all()


def test_a_robot_of_version_2_keeps_its_wheels_and_its_couplings():
    robot, _ = stored.from_bytes((DATA / "version_2.npz").read_bytes())
    assert names(robot, robot.wheels) == ["l0_end", "r0_end"] and robot.legs[0].radius == 0.08
    assert names(robot, robot.tied) == ["l0_pitch", "l0_knee", "r0_pitch", "r0_knee"]
    assert robot.simple_spec(None, 0.005).compile().eq_data[:, 1].tolist() == [-2, -2]
    assert stored.assets_of((DATA / "version_2.npz").read_bytes()) == {}


def test_a_scene_of_version_3_keeps_its_gripper_its_workspace_and_its_objects():
    """It is of the example's arm, with a fixed mesh beside its cube."""
    data = (DATA / "version_3.npz").read_bytes()
    (robot, _), assets = stored.from_bytes(data), stored.assets_of(data)
    assert assets["gripper"].opening == 0.07 and assets["arm"]["size"] == 0.035
    place = assets["chain"].hand(assets["chain"].ready)[0]
    np.testing.assert_allclose(place, assets["workspace"].ready[:3], atol=1e-3)
    model = Scene(robot, None, assets["objects"], assets).spec(0.01).compile()
    mujoco.mj_resetDataKeyframe(model, state := mujoco.MjData(model), 0)
    mujoco.mj_step(model, state, 100)
    assert state.body("cube").xpos == pytest.approx([0.3, 0, 0.0175], abs=1e-3)
    assert model.body("wedge").dofnum == 0 and model.mesh_vertnum.tolist() == [5]
