"""Fitted shapes and self-collision, against C MuJoCo on the file's own shapes."""

import re

import mujoco
import numpy as np
import pytest
import torch

import sf_brax
from sf_brax.physics import audit
from sf_brax.robots import primitives
from sf_brax.robots.outline import points_on
from sf_brax.robots.report import report
from sf_brax.robots.skeleton import BOX, CAPSULE, SPHERE
from tests.physics.stepping import stepped
from tests.robots.models import BIPED, PUP, loaded, written


@pytest.fixture(scope="module")
def pup():
    return loaded(PUP, shapes="fitted", self_collision=True)


def random_poses(model, count, height):
    random = np.random.default_rng(7)
    turns = random.normal(size=(count, 4))
    low, high = np.where(model.jnt_limited[1:], model.jnt_range[1:].T, [[-3], [3]])
    angles = random.uniform(low, high, (count, len(low)))
    turns /= np.linalg.norm(turns, axis=1, keepdims=True)
    return np.column_stack([np.tile([0, 0, height], (count, 1)), turns, angles])


def depths(model, poses):
    """Of each pose's deepest contact, in metres."""
    data, found = mujoco.MjData(model), []
    for data.qpos in poses:
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        found.append(-data.contact.dist.min(initial=0))
    return np.array(found)


def worst_fit(robot):
    """In millimetres, as the report gives it."""
    return float(re.findall(r"at worst ([\d.]+) mm", report(robot, None, "fitted"))[0])


@pytest.mark.parametrize(
    ("kind", "size"), [(SPHERE, [0.05]), (CAPSULE, [0.02, 0.1]), (BOX, [0.1, 0.07, 0.05])]
)
def test_the_points_of_a_primitive_give_that_primitive_back(kind, size):
    shape = primitives.primitive(kind, size, np.array([0.1, 0.2, 0.3]), np.eye(3))
    (found,) = primitives.fitted_to(points_on(shape), [np.eye(3)], 0.002)
    assert found.kind == kind
    np.testing.assert_allclose([found.size, found.centre], [shape.size, shape.centre], atol=1e-3)


@pytest.mark.parametrize("text", [None, BIPED], ids=["pup", "biped"])
def test_fitted_shapes_meet_the_floor_about_as_closely_as_the_report_says(text, tmp_path):
    robot = loaded(written(tmp_path / "biped.xml", text) if text else PUP, shapes="fitted")
    own = robot.original_spec(None, 0.005, legs_meet=False).compile()
    poses = random_poses(own, 300, height=0)
    errors = 1000 * abs(
        depths(robot.fitted_spec(None, 0.005).compile(), poses) - depths(own, poses)
    )
    assert np.median(errors) < 3 and np.quantile(errors, 0.95) < worst_fit(robot)


def test_limbs_that_cross_in_the_file_collide_in_training_and_not_in_the_pose(pup):
    own, fitted = (x(None, 0.005).compile() for x in (pup.original_spec, pup.fitted_spec))
    poses = random_poses(own, 2000, height=5)
    theirs, ours = depths(own, poses), depths(fitted, poses)
    assert (theirs > 0.01).sum() > 30 and (ours[theirs > 0.01] > 0).mean() > 0.8
    assert 1000 * np.quantile(ours[theirs == 0], 0.99) < worst_fit(pup)  # where nothing touches
    assert depths(fitted, [pup.home() + np.eye(own.nq)[2]]) == 0
    alone = loaded(PUP, shapes="fitted").fitted_spec(None, 0.005).compile()
    assert not depths(alone, poses).any()


def test_a_body_that_lies_on_the_floor_and_on_itself_steps_as_in_c_mujoco(pup):
    model = pup.fitted_spec(None, 0.005).compile()
    data, before, after, has_own = mujoco.MjData(model), [], [], []
    poses = random_poses(model, 1000, height=0.25)
    for pose in poses[depths(model, poses + 5 * np.eye(model.nq)[2]) > 0][:32]:
        mujoco.mj_resetData(model, data)
        data.qpos, data.ctrl = pose, pose[7:]
        mujoco.mj_step(model, data, 100)
        before.append({name: np.float32(getattr(data, name)) for name in audit.BEFORE})
        mujoco.mj_step(model, data)
        after.append({name: np.float32(getattr(data, name)) for name in audit.AFTER})
        has_own.append({geom == 0 for geom in data.contact.geom[:, 0]} == {True, False})
    before, after = (
        {k: np.array([x[k] for x in side]) for k in side[0]} for side in (before, after)
    )
    trial = audit.Trial(before, after, np.full(len(has_own), 0.02), [])
    ours = stepped(model, trial)
    assert sum(has_own) > 10 and audit.differences(model, trial, ours) == []
    assert np.quantile(abs(ours["qvel"] - after["qvel"]).max(1)[has_own], 0.9) < 1e-3


@pytest.mark.slow
def test_a_whole_body_passes_the_kernels_check_and_the_audit(caplog):
    env = sf_brax.make_env(f"recover:{PUP}", 16, device="cpu", engine="fused")
    env.reset(seed=0)
    assert env.step(torch.zeros(16, 12))[0].isfinite().all()
    assert not [x for x in caplog.messages if "C MuJoCo" in x]
