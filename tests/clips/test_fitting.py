"""On our model, a clip puts the bodies where C MuJoCo has them on the robot's own file."""

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from sf_brax.clips import shaping
from sf_brax.clips.kinematics import ball_centres, rotations
from sf_brax.errors import UsageError
from sf_brax.robots.shapes import Ball
from tests.clips.made import as_csv, as_npz, bodies, dance, loaded, our_bodies, own_model, turned
from tests.robots import models
from tests.robots.generated import Part, X, Y, Z, changed, mjcf, urdf, walker
from tests.robots.models import BIPED, names, said, written

WAVE = np.sin(np.linspace(0, 2 * np.pi, 51))


def standing(robot):
    return np.tile(robot.home(), (len(WAVE), 1))


@pytest.mark.parametrize("seed", range(2))
def test_our_kinematics_are_mujocos(seed, tmp_path):
    text = BIPED.replace('l_wrist"', 'l_wrist" type="slide" ref="0.1"')
    text = text.replace('r_wrist"', 'r_wrist" pos="0.1 0 0.05" ref="20"')
    robot, rng = models.made(tmp_path, text, locked=[]), np.random.default_rng(seed)
    qpos = rng.normal(size=(20, len(robot.home())))
    found = ball_centres(robot, qpos, [Ball(k, x.origin, 0) for k, x in enumerate(robot.links)])
    expected = np.stack(list(our_bodies(robot, qpos).values()), axis=1)[..., :3]
    np.testing.assert_allclose(found, expected, atol=1e-7)


def test_a_clip_is_of_the_files_base_however_ours_is_turned_and_moved(tmp_path):
    """The base has its origin on the ground, faces -x, and is tilted against its parts."""
    parts = changed(walker(), "_roll", place=lambda x: x.place + 0.5 * Z)
    for end in ("_pitch", "_knee", "_end"):
        parts = changed(parts, end, place=lambda x: x.place + 0.5 * Z)
    parts = changed(parts, "_end", shape=lambda x: (*x.shape[:2], x.place, x.shape[3]))
    parts = changed(parts, "base", shape=lambda x: (*x.shape[:2], 0.5 * Z, x.shape[3]))
    text = mjcf(parts).replace('<inertial pos="0 0 0"', '<inertial pos="0 0 0.5"', 1)
    text = text.replace('quat="1.0 0.0 0.0 0.0"', 'quat="0 0 0 1"', 1)
    file, settings = written(tmp_path / "a.xml", text), {"orientation": [0, 0, 180]}
    qpos = standing(robot := models.loaded(file, **settings))
    assert "is moved into it" in said(robot)
    qpos[:, 2] -= 0.5
    qpos[:, 8] += 0.1 * WAVE
    qpos = turned(qpos, Rotation.from_euler("xz", [0.01, 1.0]))
    expected = bodies(own_model(file), qpos)
    robot, (clip,) = loaded(as_npz(tmp_path / "a.npz", qpos), file, robot__orientation=[0, 0, 180])
    for name, poses in list(our_bodies(robot, clip.qpos).items())[1:]:
        np.testing.assert_allclose(poses[:, :2], expected[name][:, :2], atol=1e-6)
        np.testing.assert_allclose(poses[:, 2], expected[name][:, 2], atol=5e-3)


@pytest.mark.parametrize("fps", [30, 120])
def test_resampling_keeps_a_steady_motion(fps):
    def motion(times):
        turns = Rotation.from_rotvec(np.outer(times, [1, 2, 7]))
        return np.column_stack([np.outer(times, [1, 0, 0]), np.roll(turns.as_quat(), 1, 1), times])

    found = shaping.resampled(motion(np.arange(2 * fps + 1) / fps), fps * 0.02, keeps_end=False)
    np.testing.assert_allclose(found, motion(np.arange(101) * 0.02), atol=1e-9)


def test_a_mirror_image_has_the_other_sides_bodies_and_is_its_own_inverse(tmp_path):
    path = as_npz(tmp_path / "a.npz", turned(dance(), Rotation.from_euler("z", 0.4)))
    robot, (clip, image) = loaded(path, motion__mirror=True)
    assert image.name == "a, mirrored"
    own, other = our_bodies(robot, clip.qpos), our_bodies(robot, image.qpos)
    for left in (name for name in own if "left" in name):
        right = other[left.replace("left", "right")]
        np.testing.assert_allclose(right[:, :3], own[left][:, :3] * [1, -1, 1], atol=1e-7)
    _, (_, again) = loaded(as_npz(path, image.qpos), motion__mirror=True)
    np.testing.assert_allclose(again.qpos, clip.qpos, atol=1e-9)


def test_a_loop_ends_as_it_began_but_for_place_and_heading(tmp_path):
    qpos, shares = dance(), np.linspace(0, 1, len(dance()))
    qpos[:, 8] += 0.1 * shares
    qpos = turned(qpos, Rotation.from_euler("yz", np.outer(shares, [0.03, 2.0])))
    robot, (clip,) = loaded(as_csv(tmp_path / "a.csv", qpos), motion__loop=True, motion__fps=47)
    first, last = rotations(clip.qpos[[0, -1]])
    np.testing.assert_allclose((last * first.inv()).as_rotvec(), [0, 0, 2], atol=1e-6)
    np.testing.assert_allclose(clip.qpos[-1, [2, *range(7, 19)]], clip.qpos[0, [2, *range(7, 19)]])
    np.testing.assert_allclose(clip.qpos[-1, :2], qpos[-1, :2], atol=1e-6)
    assert clip.loops and abs(np.diff(clip.qpos[-4:], axis=0)).max() < 0.01
    with pytest.raises(UsageError, match=r"does not loop: front_left_\w+ ends"):
        shaping.looped(robot, dance()[:283])


def test_the_joints_that_clips_move_are_driven_and_other_light_ones_locked(tmp_path):
    file = written(tmp_path / "a.xml", BIPED)
    qpos = standing(whole := models.loaded(file, locked=[]))
    column = {name: 7 + k for k, name in enumerate(whole.motors)}
    qpos[:, column["l_shoulder"]] = 0.4
    qpos[:, column["l_wrist"]] = 0.8 + 0.1 * WAVE
    qpos[:, column["r_wrist"]] = WAVE
    path, legs = as_csv(tmp_path / "a.csv", qpos), set(names(whole, whole.driven))

    robot, (clip,) = loaded(path, file)
    assert set(names(robot, robot.driven)) == legs | {"l_shoulder", "r_wrist"}
    assert robot.locked == {"l_wrist": pytest.approx(0.8)}
    np.testing.assert_allclose(clip.qpos, np.delete(qpos, column["l_wrist"], 1), atol=1e-6)

    robot, _ = loaded(path, file, motion__mirror=True)
    assert len(robot.driven) == len(whole.joints) and robot.joint_swap

    robot, (clip,) = loaded(path, file, robot__driven=sorted(legs))
    assert set(names(robot, robot.driven)) == legs
    assert "The clips move l_shoulder, r_wrist, which stay still" in said(robot)
    np.testing.assert_allclose(clip.qpos, standing(robot), atol=1e-6)

    walked = standing(walking := models.loaded(file))
    walked[:, 7 + list(walking.motors).index("r_shoulder")] = WAVE
    np.savez(path := tmp_path / "b.npz", version=1, qpos=[walked], steps=[51], fell=[False])
    np.testing.assert_allclose(loaded(path, file)[1][0].qpos, walked, atol=1e-9)


def test_wheels_roll_on_past_a_wrapped_angle_and_a_loops_end(tmp_path):
    file = written(tmp_path / "a.urdf", urdf(walker(4, "wheel")))
    qpos, rolled = standing(robot := models.loaded(file)), np.linspace(0, 20, len(WAVE))
    wheels = 7 + np.array(robot.wheels)
    qpos[:, 0], qpos[:, wheels] = rolled * robot.legs[0].radius, rolled[:, None] % (2 * np.pi)
    _, (clip,) = loaded(as_csv(tmp_path / "a.csv", qpos), file, motion__loop=True)
    np.testing.assert_allclose(clip.qpos[:, wheels].T, [rolled] * 4, atol=1e-6)


def test_passive_joints_that_a_clip_lacks_close_their_chain(tmp_path):
    """A crank on the base rocks a tail through a rod."""
    crank, rod, tail = 0.1 * Z, 0.2 * Z, 0.05 * Z - 0.2 * X
    parts = [
        *walker(),
        Part("crank", "base", crank, 0.5, Y),
        Part("rod", "crank", rod, 0.1, Y),
        Part("tail", "base", tail, 0.5, Y),
    ]
    connect = '<equality><connect body1="rod_link" body2="tail_link" anchor="-0.2 0 0"/></equality>'
    file = written(tmp_path / "a.xml", mjcf(parts, more=connect))
    passive = ["rod", "tail"]
    qpos = standing(whole := models.loaded(file, passive=passive))[:, :-2]
    qpos[:, -1] = 0.6 * WAVE
    path = as_npz(tmp_path / "a.npz", qpos, joint_names=list(whole.motors)[:-2])
    robot, (clip,) = loaded(path, file, robot__passive=passive)
    np.testing.assert_allclose(clip.qpos[:, :-2], qpos, atol=1e-6)
    data = mujoco.MjData(model := own_model(file))
    for frame in clip.qpos:
        data.qpos = frame
        mujoco.mj_forward(model, data)
        assert data.ne == 3 and abs(data.efc_pos[:3]).max() < 1e-4
    assert np.ptp(clip.qpos[:, -1]) > 0.5 and "crank" in names(robot, robot.driven)
