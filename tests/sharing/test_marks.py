"""What a task asks for is drawn: its ghost, its marker, and its objects at their sizes."""

import io

import av
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from sf_brax.envs.packing import fields, pack
from sf_brax.envs.spec import EnvSpec
from sf_brax.tasks import Command, Event, Observation, Prop, Reward, Task
from sf_brax.tools.viewing.clip import Episode, make_clip
from sf_brax.tools.viewing.kinematic import qpos_footage, qpos_page
from sf_brax.tools.viewing.raytrace import Tracer
from sf_brax.tools.viewing.video import as_mp4
from tests.browser import opened
from tests.robots.models import EXAMPLES
from tests.sharing.test_drawing import SHAPES, is_robot, on_the_page, scene_of


class Pointing(Command):
    def reset(self, m, keys):
        return jax.random.uniform(next(keys), (2,), minval=0.6, maxval=0.9)

    def ghost(self, scene, state):
        return np.array([0, -state[0], 0])

    def target(self, scene, state):
        return np.array([0.3, -0.3 * state[1], 0.25])


class Resize(Event):
    def reset(self, m, keys):
        return m.data, {"tenths": jax.random.randint(next(keys), (), 11, 30), "unused": jnp.ones(2)}

    def scales(self, scene, state):
        return {"ball": state["tenths"] / 10}


pointing = Task(
    EXAMPLES / "arm.xml",
    objects={"ball": Prop("sphere", [0.02], [0.3, 0, 0.06])},
    events={"resize": Resize()},
    command=Pointing(),
    observations={"joints": Observation(lambda m: m.joint_positions)},
    rewards={"alive": Reward(lambda m: 1.0, 1.0)},
)


@pytest.fixture(scope="module")
def marked():
    """The scene, a state other than the one that the scene has tried, and its pose."""
    scene = scene_of(EnvSpec(f"{__name__}:pointing", "own"))
    state = jax.jit(scene._marks._env.reset)(np.array([5, 6], np.uint32))
    names = [f"env.{name}" for name in fields(state)]
    return scene, state, scene.frames(names, np.array(pack(state))[None])


def clip_of(scene, poses):
    return make_clip(scene, [Episode(poses)], 30)


def is_green(image):
    red, green, blue = np.moveaxis(image.astype(int), -1, 0)
    return (green > red + 12) & (green > blue + 8)


def test_the_ghost_the_marker_and_the_size_are_those_of_the_state(marked):
    scene, state, frames = marked
    model, (angle, side) = scene.model, np.array(state.info["command"])
    data = mujoco.MjData(model)
    data.qpos[:] = np.r_[0, -angle, 0, model.qpos0[-7:]]
    mujoco.mj_kinematics(model, data)
    np.testing.assert_allclose(frames.origins[0, model.nbody : -1], data.xpos, atol=1e-6)
    np.testing.assert_allclose(frames.origins[0, -1], [0.3, -0.3 * side, 0.25], atol=1e-6)
    ball = scene.placed(frames)[0, scene._bodies == model.body("ball").id].reshape(4, 3)
    radius = 0.002 * int(state.info["events.resize"]["tenths"])
    np.testing.assert_allclose(np.linalg.norm(ball[1:] - ball[0], axis=1), radius, rtol=0.03)


def test_the_video_and_the_page_show_them_translucent_and_in_the_frame(marked, tmp_path):
    scene, _, frames = marked
    clip = clip_of(scene, scene.placed(frames))
    drawn = on_the_page(clip, tmp_path)
    traced = Tracer(scene, clip.distance, len(drawn)).draw(clip.poses[0], clip.targets[0])
    both, either = is_green(drawn) & is_green(traced), is_green(drawn) | is_green(traced)
    assert both.sum() > 0.7 * either.sum() > 300
    assert np.median(traced[both][:, 0]) > 100  # the ghost's own red is below 70
    shown = either | is_robot(traced)
    assert not shown[[0, -1]].any() and not shown[:, [0, -1]].any()
    assert np.ptp(np.nonzero(shown)[1]) > 0.4 * len(shown)


def test_an_object_that_is_flung_away_does_not_shrink_the_arm(marked):
    scene, _, frames = marked
    origins = frames.origins.copy()
    origins[0, scene.model.body("ball").id, 0] = 50
    flung = scene.placed(frames._replace(origins=origins))
    assert clip_of(scene, flung).distance < 2 * clip_of(scene, scene.placed(frames)).distance


def test_joint_positions_play_without_an_env(tmp_path):
    model = mujoco.MjModel.from_xml_string(SHAPES)
    qpos = np.tile(model.qpos0, (20, 1))
    qpos[:, 7] = np.linspace(0, 2, 20)
    footage = qpos_footage(model, qpos, 40, size=64)
    with av.open(io.BytesIO(as_mp4(footage))) as video:
        images = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    assert len(images) == 15 and (is_robot(images[0]) != is_robot(images[-1])).sum() > 20
    (tmp_path / "page.html").write_bytes(qpos_page(model, qpos, 40, "<b>"))
    with opened(tmp_path / "page.html", 500, 300) as page:
        page.wait_for("element('status').textContent.endsWith('of 0.50 s')")
        assert page.evaluate("document.querySelector('h1').textContent") == "<b>"
        assert not page.errors


def test_space_pauses_a_page_whatever_was_clicked_last(tmp_path):
    model = mujoco.MjModel.from_xml_string(SHAPES)
    (tmp_path / "page.html").write_bytes(qpos_page(model, np.tile(model.qpos0, (9, 1)), 10, ""))
    with opened(tmp_path / "page.html", 700, 300) as page:
        for control in ("#reset", "#follow", "#play"):
            page.click(control)
            playing, follows = page.evaluate(state := "[state.playing, element('follow').checked]")
            page.type(" ")
            assert page.evaluate(state) == [not playing, follows]
