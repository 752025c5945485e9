"""A mistake in a clip is named, a small fault is mended, and an unusual motion is let through."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from sf_brax.errors import UsageError
from tests.clips.made import BREADTH_FIRST, JOINTS, WXYZ, as_csv, as_npz, dance, loaded, turned
from tests.robots.models import said

Y_UP = Rotation.from_euler("x", -90, degrees=True)


def changed(qpos, columns, factor=1.0, plus=0.0, frames=slice(None)):
    qpos = qpos.copy()
    qpos[frames, columns] = qpos[frames, columns] * factor + plus
    return qpos


def with_wxyz(qpos):
    return np.hstack([qpos[:, WXYZ], qpos[:, 7:]])


ROOT, ANGLES = slice(3), slice(7, None)
MISTAKES = {
    "quaternion in the wrong order": with_wxyz,
    "in degrees": lambda x: changed(x, ANGLES, 180 / np.pi),
    "has y up": lambda x: turned(x, Y_UP),
    "in millimetres": lambda x: changed(x, ROOT, 1000),
    "in centimetres. .* also has y up": lambda x: changed(turned(x, Y_UP), ROOT, 100),
    "joints breadth first": lambda x: np.hstack([x[:, :7], x[:, 7:][:, BREADTH_FIRST]]),
    "11 columns of joints .* 12 joints": lambda x: x[:, :-1],
    "NaN or an infinity in frame 8": lambda x: changed(x, 9, np.nan, frames=7),
    "no quaternion after the root's position": lambda x: changed(x, slice(3, 7), 0.5),
    "has 5 frames": lambda x: x[:5],
    "front_left_knee at .* far outside its limits": lambda x: changed(x, 9, -1),
    "often as fast": lambda x: changed(x, 8, plus=1.2, frames=slice(None, None, 2)),
    "as if two clips were joined": lambda x: changed(x, 0, plus=3, frames=slice(99, None)),
    "15 cm above the ground": lambda x: changed(x, 2, plus=0.15),
    "15 cm in the ground": lambda x: changed(x, 2, plus=-0.15),
    "above the ground for 2.5 s, from 1.0 s": lambda x: changed(x, 2, 1, 0.1, slice(50, 175)),
    "10 cm in the ground after": lambda x: changed(x, 2, 1, -0.1, slice(50, 100)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message, tmp_path):
    qpos = turned(dance(), Rotation.from_euler("z", 0.7))
    with pytest.raises(UsageError, match=f"The clip a .*{message}"):
        loaded(as_csv(tmp_path / "a.csv", MISTAKES[message](qpos)))


@pytest.mark.parametrize("degrees", [0, 90, 180])
def test_a_quaternions_order_is_told_at_any_heading(degrees, tmp_path):
    """At 180 degrees the robot is upright in either order."""
    qpos = turned(dance(), Rotation.from_euler("z", degrees, degrees=True))
    with pytest.raises(UsageError, match="quaternion in the wrong order"):
        loaded(as_csv(tmp_path / "a.csv", with_wxyz(qpos)))


def test_a_robot_that_stands_with_y_up_is_not_taken_to_lie_on_its_side(tmp_path):
    qpos = changed(turned(np.tile(dance()[0], (20, 1)), Y_UP), 2, plus=0.118)
    with pytest.raises(UsageError, match="has y up"):
        loaded(as_csv(tmp_path / "a.csv", qpos))


def test_the_fix_for_another_order_of_joints_works(tmp_path):
    path = as_csv(tmp_path / "a.csv", MISTAKES["joints breadth first"](dance()))
    _, (clip,) = loaded(path, motion__joints="breadth_first")
    np.testing.assert_allclose(clip.qpos, dance(), atol=1e-6)


def test_a_clip_of_another_robot_is_refused_by_its_names(tmp_path):
    path = as_npz(tmp_path / "a.npz", dance(), joint_names=["FL_hip", *JOINTS[1:]])
    with pytest.raises(UsageError, match="lacks the legs' joints front_left_roll, and has FL_hip"):
        loaded(path)


def test_small_faults_are_mended_and_told(tmp_path):
    as_npz(tmp_path / "high.npz", changed(dance(), 2, plus=0.03))
    as_npz(tmp_path / "low.npz", changed(dance(), 2, plus=-0.02))
    as_npz(tmp_path / "wide.npz", changed(dance(), 7, 0, 0.9, slice(280, 285)))
    robot, (high, low, wide) = loaded(tmp_path)
    for clip in (high, low):
        np.testing.assert_allclose(clip.qpos, dance(), atol=2e-4)
    assert wide.qpos[:, 7].max() == pytest.approx(0.7)
    for note in ("high is lowered by 3.0 cm", "low is raised by 2.0 cm", "roll passes by 0.20"):
        assert note in said(robot)


@pytest.mark.parametrize(("column", "jump"), [(0, 0.11), (8, 0.45)])
def test_first_frames_that_jump_into_the_motion_are_left_out(column, jump, tmp_path):
    """A retargeter's solver starts elsewhere, overshoots, and has caught up by the third frame."""
    qpos = dance()
    qpos[:2, column] += jump, -0.3 * jump
    robot, (clip,) = loaded(as_npz(tmp_path / "a.npz", qpos))
    np.testing.assert_allclose(clip.qpos, dance()[2:], atol=2e-4)
    assert "a jumps into its motion, so it starts with frame 3" in said(robot)


def test_a_robot_may_lie_on_its_back_and_turn_a_somersault(tmp_path):
    lying = dance()
    lying[:, :7] = 0, 0, 0.035, 0, 1, 0, 0
    as_npz(tmp_path / "lying.npz", lying)
    flip, shares = np.tile(dance()[0], (60, 1)), np.clip((np.arange(60) - 15) / 30, 0, 1)
    flip[:, 2] += 9.81 * 0.6**2 / 2 * shares * (1 - shares)
    flip[:, 3], flip[:, 5] = np.cos(np.pi * shares), np.sin(np.pi * shares)
    as_npz(tmp_path / "flip.npz", flip)
    _, clips = loaded(tmp_path)
    np.testing.assert_allclose(clips[0].qpos, flip, atol=1e-6)
    np.testing.assert_allclose(clips[1].qpos, lying, atol=1e-6)
