"""MuJoCo's renderer shows what the tracer does, and a cached scene what the env does."""

import contextlib

import numpy as np
import pytest

from sf_brax import enjoy
from sf_brax.envs.prepare import prepare
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError
from sf_brax.kernel.target import host_cpu
from sf_brax.tools.viewing import env_scene, studio
from sf_brax.tools.viewing.clip import Episode, make_clip
from sf_brax.tools.viewing.raytrace import Tracer
from tests.sharing.test_drawing import SHAPES_SPEC, WALKER, at_rest, is_robot, scene_of
from tests.sharing.test_marks import clip_of, is_green, marked  # noqa: F401

SIZE = 160
BALL = """import collections, jax.numpy as jnp, mujoco
Data = collections.namedtuple("Data", "qpos qvel")
State = collections.namedtuple("State", "obs reward done metrics data")
class Ball:
    action_size = 1
    def __init__(self):
        self.mj_model = mujoco.MjModel.from_xml_path(__file__.replace(".py", ".xml"))
    def reset(self, key):
        return State(jnp.zeros(1), 0.0, 0.0, {}, Data(jnp.ones(1), jnp.zeros(1)))
    def step(self, state, action):
        return state._replace(obs=action)
"""
MODEL = "<mujoco><worldbody><body><joint/><geom size='{}'/></body></worldbody></mujoco>"


@pytest.fixture(scope="module")
def opengl():
    try:
        service = studio.opengl_for("mujoco")
    except UsageError as cause:
        pytest.skip(str(cause))
    with contextlib.closing(service):
        yield service


def both_pictures(clip, opengl):
    (image,) = list(studio.rendered(clip, SIZE, opengl).images())[:1]
    return image, Tracer(clip.scene, clip.distance, SIZE).draw(clip.poses[0], clip.targets[0])


def overlap(one, other):
    return (one & other).sum() / (one | other).sum()


@pytest.mark.parametrize("spec", [SHAPES_SPEC, WALKER], ids=["solids", "capsules"])
def test_it_draws_the_robot_where_the_tracer_does(spec, opengl):
    scene = scene_of(spec)
    clip = make_clip(scene, [Episode(at_rest(scene)[None])], 30)
    assert overlap(*map(is_robot, both_pictures(clip, opengl))) > 0.8


def test_it_draws_a_ghost_and_a_resized_object(opengl, request):
    scene, _, frames = request.getfixturevalue("marked")
    pictures = both_pictures(clip_of(scene, scene.placed(frames)), opengl)
    assert overlap(*map(is_green, pictures)) > 0.6 and overlap(*map(is_robot, pictures)) > 0.6


def test_enjoy_films_with_it(run, call, opengl):
    flags = "--env walker2d --max_num_episodes 1 --save_video --video_frames 2 --brax_render_res 64"
    videos = set()
    for renderer in ("mujoco", "tracer"):
        call(enjoy, f"{flags} --renderer {renderer}")
        videos.add((run / "replay.mp4").read_bytes())
    assert len(videos) == 2


def test_without_opengl_auto_takes_the_tracer_and_mujoco_is_refused(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "off")
    monkeypatch.setattr(studio, "_has_graphics_card", lambda: True)
    assert studio.opengl_for("auto") is None
    with pytest.raises(UsageError, match="--renderer=tracer"):
        studio.opengl_for("mujoco")


def test_a_scene_is_cached_until_its_files_change(tmp_path, monkeypatch):
    (tmp_path / "ball.py").write_text(BALL)
    name, loads, load = f"{tmp_path / 'ball.py'}:Ball", [], env_scene._loaded
    monkeypatch.setattr(env_scene, "_loaded", lambda *args: loads.append(1) or load(*args))
    spec = EnvSpec(name, "own")
    for count, radius in enumerate((0.1, 0.25), 1):
        (tmp_path / "ball.xml").write_text(MODEL.format(radius))
        prepare(spec, "xla", host_cpu())
        for scene in (env_scene.EnvScene(spec), env_scene.EnvScene(spec)):
            assert scene.radii.tolist() == [radius]
            np.testing.assert_allclose(scene._at_start["data.qpos"], 1)
        assert len(loads) == count
