"""Poses against Brax's own, the tracer against MuJoCo's rays, and the camera."""

import collections
import functools

import jax
import mujoco
import numpy as np
import pytest
import torch
from scipy.ndimage import binary_dilation
from scipy.spatial.transform import Rotation

from sf_brax.envs.agent import Agent
from sf_brax.envs.create import open_envs
from sf_brax.envs.engines.fuse import Step
from sf_brax.envs.loading import load_env
from sf_brax.envs.packing import pack
from sf_brax.envs.registry import default_pipeline
from sf_brax.envs.sources.brax.source import ENV_NAMES
from sf_brax.envs.spec import EnvSpec
from sf_brax.hardware.threads import Threads
from sf_brax.tools.viewing import arrow
from sf_brax.tools.viewing.clip import HALF_ANGLE, Episode, make_clip
from sf_brax.tools.viewing.env_scene import EnvScene
from sf_brax.tools.viewing.page import as_page
from sf_brax.tools.viewing.parts import parts_of
from sf_brax.tools.viewing.raytrace import Tracer
from tests.browser import opened

WALKER = EnvSpec("walker2d", "positional")
scene_of = functools.cache(EnvScene)


def shown(model):
    return np.flatnonzero(
        (model.geom_type != mujoco.mjtGeom.mjGEOM_PLANE) & (model.geom_rgba[:, 3] > 0)
    )


def ends_in_brax(system, x):
    """As Brax's viewer places a geom: in its link's frame, which `x` gives."""
    model, ends = system.mj_model, []
    for geom in shown(model):
        half = model.geom_size[geom, 1] * (model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_CAPSULE)
        turn = Rotation.from_quat(np.roll(model.geom_quat[geom], -1))
        points = model.geom_pos[geom] + turn.apply([[0, 0, -half], [0, 0, half]])
        if (link := model.geom_bodyid[geom] - 1) >= 0:
            turn = Rotation.from_quat(np.roll(np.array(x.rot[link]), -1))
            points = np.array(x.pos[link]) + turn.apply(points)
        ends.append(points)
    return np.array(ends)


def links_at_start(spec, system, state):
    """A reset's noise leaves a free joint's quaternion off unit length, which stretches the robot
    in Brax's `x` until the first step. A robot drawn from its joint positions stays rigid.
    """
    from brax import kinematics

    if spec.pipeline != "generalized" or system.link_types[0] != "f":
        return state.x
    q = np.array(state.q)
    q[3:7] /= np.linalg.norm(q[3:7])
    return jax.jit(lambda q: kinematics.forward(system, q, state.qd)[0])(q)


def check_start(spec, rows_of):
    agent, key = Agent(spec, lambda spec, _: load_env(spec)), np.array([3, 4], np.uint32)
    state = agent._start({}, key, {})
    rows = rows_of(Agent(spec))
    fields, words = np.array(agent.shape.state_fields)[rows], np.array(pack(state))[rows]
    (pose,) = scene_of(spec).poses(fields, words[None])
    links = links_at_start(spec, agent.env.sys, state.env.pipeline_state)
    np.testing.assert_allclose(pose, ends_in_brax(agent.env.sys, links), atol=1e-5)
    assert np.abs(pose - at_rest(scene_of(spec))).max() > 1e-4


def at_rest(scene):
    return scene.poses([], np.zeros((1, 0), np.int32))[0]


@pytest.mark.parametrize(
    ("name", "pipeline"),
    [
        ("ant", "spring"),
        ("reacher", "generalized"),
        pytest.param("inverted_pendulum", "mjx", marks=pytest.mark.slow),
    ],
)
def test_poses_from_a_whole_state_are_brax_own(name, pipeline):
    check_start(EnvSpec(name, pipeline), lambda agent: slice(None))


def check_carried_pose(spec):
    check_start(spec, lambda agent: Step(agent).program()[1])


def test_a_kernel_carries_the_pose():
    check_carried_pose(EnvSpec("inverted_pendulum", "spring"))


def test_a_moving_kernel_has_the_pose_that_its_observation_says():
    from brax import kinematics

    envs = open_envs(WALKER, "fused", 16, 1000, torch.device("cpu"), Threads())
    obs, actions = envs.reset([0]), torch.linspace(0, 99, 96).sin().view(6, 16)
    step = envs.bind(actions, obs, torch.zeros_like(obs), envs.rows(envs.shape.outcome_rows))
    for _ in range(20):
        step()
    poses = scene_of(WALKER).poses(envs.shape.state_fields, envs.state.T.contiguous().numpy())
    system = load_env(WALKER).sys
    forward = jax.jit(lambda q: kinematics.forward(system, q, np.zeros(9))[0])
    assert np.abs(poses - at_rest(scene_of(WALKER))).max() > 0.15
    for pose, seen in zip(poses, obs.T.numpy(), strict=True):
        x = forward(np.array([0, 0, *seen[1:8]]))  # the observation has no x, and the torso's z
        expected = ends_in_brax(system, x)
        expected += [pose[0, :, 0].mean(), 0, seen[0]] - expected[0].mean(0)
        np.testing.assert_allclose(pose, expected, atol=0.02)  # positional joints give a little


def is_robot(image):
    """The floor, the sky and fixed parts are bluish grey."""
    red, green, blue = np.moveaxis(image.astype(int), -1, 0)
    return (red > blue + 8) | ((red < 0.55 * blue) & (green < blue))


@pytest.mark.parametrize("name", ENV_NAMES)
def test_every_env_is_drawn_where_mujoco_rays_meet_it(name):
    system = load_env(spec := EnvSpec(name, default_pipeline(name))).sys
    data = mujoco.MjData(system.mj_model)
    data.qpos[:] = system.init_q
    check_drawing(scene_of(spec), system.mj_model, data)


def check_drawing(scene, model, data, size=120):
    clip = make_clip(scene, [Episode(at_rest(scene)[None], np.zeros(1))], 30)
    drawn = is_robot(Tracer(scene, clip.distance, size).draw(clip.poses[0], clip.targets[0]))

    mujoco.mj_forward(model, data)
    view = Rotation.from_euler("xz", [-scene.view.elevation, scene.view.azimuth], degrees=True)
    eye, geom = clip.targets[0] - view.apply([0, clip.distance, 0]), np.zeros(1, np.int32)
    offsets = np.linspace(-1, 1, 2 * size + 1)[1::2] * np.tan(HALF_ANGLE)
    hit = []
    for ray in view.apply([[x, 1, -z] for z in offsets for x in offsets]):
        mujoco.mj_ray(model, data, eye, ray, np.uint8([1, 1, 1, 0, 0, 0]), True, -1, geom)
        hit.append(geom[0] >= 0 and model.geom_bodyid[geom[0]] > 0)
    hit = np.reshape(hit, (size, size))

    assert hit.sum() > 30 and not hit[[0, -1]].any() and not hit[:, [0, -1]].any()
    assert drawn[hit].mean() > 0.85  # edges and glints are paler
    assert not (drawn & ~binary_dilation(hit, iterations=2)).any()


def test_the_camera_keeps_a_runner_in_view_over_a_floor_that_moves():
    scene, steps = scene_of(WALKER), np.arange(250)
    path = np.outer(steps * scene.step_seconds, [7, 0, 0])
    runner = Episode(at_rest(scene) + path[:, None, None], steps.astype(float))
    clip = make_clip(scene, [runner, runner], 30)
    assert len(clip.poses) == 2 * 60  # two seconds each
    np.testing.assert_allclose(np.diff(clip.poses[:59, 0, 0, 0]), 7 / 30, atol=1e-5)
    images = list(map(Tracer(scene, clip.distance, 96).draw, clip.poses, clip.targets))
    for image in images:
        assert abs(np.nonzero(is_robot(image))[1].mean() - 48) < 6
    assert np.abs(images[10][-10:].astype(int) - images[11][-10:]).mean() > 5


SHAPES = """<mujoco>
<asset><mesh name="wedge" vertex="0 0 0  .4 0 0  0 .3 0  0 0 .5  .05 .05 .05"/>
<hfield name="hill" nrow="2" ncol="3" elevation="0 1 0 0 1 0" size="9 9 .2 1"/></asset>
<worldbody><geom type="hfield" hfield="hill" pos="0 0 -1"/>
<body><freejoint/><geom type="box" size=".3 .1 .05"/>
  <geom type="sphere" size=".4" group="3"/>
  <body pos=".6 0 0"><joint axis="1 1 0"/><geom type="cylinder" size=".1 .25"/></body>
  <body pos="-.6 0 0"><joint type="ball"/><geom type="ellipsoid" size=".1 .2 .3"/></body>
  <body pos="0 0 .3"><joint/><geom type="mesh" mesh="wedge"/></body></body>
<body mocap="true"><geom type="box" size=".1 .1 .1"/></body>
</worldbody></mujoco>"""


class Shapes:
    """An env as on MJX, with every kind of geom."""

    action_size, dt = 1, 0.1

    def __init__(self, xml=SHAPES):
        self.mj_model = mujoco.MjModel.from_xml_string(xml)

    def reset(self, key):
        model = self.mj_model
        data = Data(model.qpos0 + 0.4, np.zeros(1), model.body_pos[-1:] - 0.5, np.eye(4)[:1])
        return Posed(np.zeros(1), 0.0, 0.0, {}, data)

    def step(self, state, action):
        return state


Data = collections.namedtuple("Data", "qpos qvel mocap_pos mocap_quat")
Posed = collections.namedtuple("Posed", "obs reward done metrics data")
SHAPES_SPEC = EnvSpec("tests.sharing.test_drawing:Shapes", "own")


def test_solids_are_drawn_where_mujoco_rays_meet_them():
    scene, env = scene_of(SHAPES_SPEC), Shapes()
    data, start = mujoco.MjData(env.mj_model), env.reset(None).data
    data.qpos[:], data.mocap_pos[:] = start.qpos, start.mocap_pos
    assert (len(scene.radii), len(scene.solids), scene.floor) == (0, 5, -1)
    check_drawing(scene, env.mj_model, data)


def on_the_page(clip, tmp_path):
    (tmp_path / "page.html").write_bytes(as_page(clip, "", ""))
    with opened(tmp_path / "page.html", 900, 300) as page:
        page.wait_for("!state.stale")
        size = page.evaluate("canvas.height")
        box = f"(canvas.width - {size}) / 2, 0, {size}, {size}"
        pixels = page.evaluate(f"Array.from(pen.getImageData({box}).data)")
        assert not page.errors
    return np.reshape(pixels, (size, size, 4))[..., :3]


def test_the_page_draws_solids_as_the_video_does(tmp_path):
    scene = scene_of(SHAPES_SPEC)
    clip = make_clip(scene, [Episode(at_rest(scene)[None], np.zeros(1))], 30)
    drawn = is_robot(on_the_page(clip, tmp_path))
    traced = is_robot(Tracer(scene, clip.distance, len(drawn)).draw(clip.poses[0], clip.targets[0]))
    assert (drawn & traced).sum() > 0.8 * (drawn | traced).sum() > 300


def test_a_robot_without_visible_geoms_is_drawn_as_bones():
    inertial = '<inertial pos="0 0 -.1" mass="1" diaginertia="1 1 1"/>'
    xml = f"""<mujoco><asset><mesh name="stand_in" vertex="0 0 0 .01 0 0 0 .01 0 0 0 .01"/></asset>
    <worldbody><body><freejoint/>{inertial}<geom type="mesh" mesh="stand_in"/>
    <body pos="0 0 -.5"><joint/>
    <geom size=".05" group="3"/></body></body></worldbody></mujoco>"""
    model = mujoco.MjModel.from_xml_string(xml)
    bone, ball, _ = parts_of(model, 1.0, painted=True)
    assert bone.points.tolist() == [[0, 0, 0], [0, 0, -0.5]] and ball.radius == 0.05


HILLS = " ".join(str((x // 3 + y // 4) % 3) for y in range(24) for x in range(20))
ON_HILLS = SHAPES.replace(
    'nrow="2" ncol="3" elevation="0 1 0 0 1 0"', f'nrow="24" ncol="20" elevation="{HILLS}"'
)
ON_HILLS = ON_HILLS.replace('size="9 9 .2 1"', 'size="4 5 .7 1"')


def on_hills():
    return Shapes(ON_HILLS)


def test_rays_meet_a_height_field_where_mujocos_do():
    height_field, model = (
        scene_of(EnvSpec(f"{__name__}:on_hills", "own")).height_field,
        on_hills().mj_model,
    )
    mujoco.mj_forward(model, data := mujoco.MjData(model))
    eye, rays = np.array([0.5, -2, 1]), np.random.default_rng(0).normal([0, 1, -1], 0.2, (200, 3))
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    theirs = np.array([mujoco.mj_rayHfield(model, data, 0, eye, ray) for ray in rays])
    misses = abs(height_field.depths(eye, rays.T.astype("f4"), 20) - theirs)
    assert np.median(misses) < 0.02 and np.quantile(misses, 0.9) < 0.1 < np.std(theirs * rays[:, 2])


def test_the_page_draws_a_height_field_as_the_video_does(tmp_path):
    scene = scene_of(EnvSpec(f"{__name__}:on_hills", "own"))
    clip = make_clip(scene, [Episode(at_rest(scene)[None], np.zeros(1))], 30)
    drawn = on_the_page(clip, tmp_path)
    traced = Tracer(scene, clip.distance, len(drawn)).draw(clip.poses[0], clip.targets[0])
    near = [x[len(drawn) * 2 // 3 :, :, 2].ravel() for x in (drawn, traced)]
    assert np.corrcoef(near)[0, 1] > 0.6 and np.ptp(near[1]) > 80


def test_the_arrow_points_where_the_command_does():
    quarter_turn = np.array([[1, 0, 0, 1]]) / 2**0.5
    (lines,) = arrow.segments(np.array([[1.0, 0.5, 1.0]]), quarter_turn, 1.0)
    np.testing.assert_allclose(lines[0], [[0, 0, 0], [-0.3, 0.6, 0]], atol=1e-9)
    assert np.cross(*lines[3])[2] > 0 and len(lines) == arrow.SEGMENTS
    assert not arrow.segments(np.zeros((1, 3)), quarter_turn, 1.0).any()
