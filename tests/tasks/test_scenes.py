"""A scene's objects: where they come from, what terms read of them, and what a run keeps."""

import dataclasses
import json
import re
import shutil

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from sf_brax import evaluate
from sf_brax.envs.arguments import Constants
from sf_brax.envs.engines.xla_options import QUICK_TO_COMPILE
from sf_brax.envs.sources.tasks.building import env_of, preset_of, record_of
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import UsageError
from sf_brax.tasks import Loader, Observation, Prop, Reward, Task, velocity
from tests.robots.models import BIPED, EXAMPLES, PUP, written
from tests.tasks.conftest import ENV

ARM, SPEC = EXAMPLES / "arm.xml", EnvSpec(ENV, "own")
PAGE = (EXAMPLES.parent / "docs/scenes.md").read_text()
WORLD = """<geom type="plane" size="1 1 .1"/>
<geom name="wall" type="box" size=".02 .3 .1" pos=".7 0 .1" euler="0 0 .3" friction=".3"/>
<geom name="sign" type="sphere" size=".1" pos="0 1 1" contype="0" conaffinity="0"/>
<geom name="ramp" type="plane" size="1 1 .1" pos="3 0 0" euler="0 .2 0"/>
<body name="cube" pos=".3 0 .03"><freejoint/><geom type="box" size=".03 .03 .03" mass=".1"/></body>
<body name="mallet" pos=".3 .3 .2" euler=".4 0 0"><freejoint/>
  <geom fromto="0 0 0 .1 0 0" size=".01"/><site name="handle" pos=".02 0 0"/>
  <body pos=".1 0 0"><geom type="cylinder" size=".02 .03"/></body></body>
<body name="door" pos="0 -.6 .3"><joint axis="0 0 1"/><geom type="box" size=".1 .01 .1"/></body>
</worldbody>"""


def task_of(robot=ARM, **tables):
    terms = {
        "observations": {"joints": Observation(lambda m: m.joint_positions)},
        "rewards": {"none": Reward(lambda m: 0.0, 1.0)},
    }
    return Task(robot, **terms, **tables)


def built(task):
    return env_of(task, SPEC, Constants())


@pytest.fixture
def furnished(tmp_path):
    return written(tmp_path / "room.xml", ARM.read_text(), "</worldbody>", WORLD)


@pytest.fixture
def wedge(tmp_path):
    """This mesh is in millimetres, and no primitive is like it."""
    corners = [[0, 0, 0], [90, 0, 0], [0, 60, 0], [0, 0, 50], [0, 60, 50]]
    trimesh.convex.convex_hull(np.array(corners, float)).export(path := tmp_path / "wedge.stl")
    return path


def test_all_beside_an_arm_is_an_object_or_is_named(furnished):
    env = built(task_of(furnished))
    assert "objects are wall (fixed), cube (free), mallet (free)." in env.report
    left_out = dict(re.findall(r"Left out, as (.*): (\w+)", env.report))
    assert left_out == {
        "it has joints": "door",
        "it does not collide": "sign",
        "the only ground is the task's": "ramp",
    }
    # The objects fall and settle as in the file. Its ramp, as a plane, would reach under them.
    theirs = mujoco.MjSpec.from_file(str(furnished))
    theirs.delete(theirs.geom("ramp"))
    theirs.option = env.scene.spec(env.timestep).option
    places = []
    for model in (env.mj_model, theirs.compile()):
        mujoco.mj_step(model, data := mujoco.MjData(model), 30)
        places.append([np.r_[data.body(x).xpos, data.body(x).xmat] for x in ("cube", "mallet")])
        assert model.body("cube").mass == pytest.approx(0.1)
    np.testing.assert_allclose(*places, atol=1e-4)
    wall = env.mj_model.body("wall")
    assert env.mj_model.geom_friction[wall.geomadr[0], 0] == 0.3 and wall.pos[0] == 0.7
    assert env.mj_model.body("mallet").mass == pytest.approx(model.body("mallet").subtreemass)


def test_a_walker_leaves_its_files_objects_out_unless_they_are_kept(tmp_path):
    path = written(tmp_path / "biped.xml", BIPED)
    assert "no part of the robot: ball (scene.keep)" in record_of(velocity(path), SPEC).report
    report = record_of(velocity(path, scene={"keep": ["b*"]}), SPEC).report
    assert "objects are ball (free)" in report and "Left out" not in report


def test_a_tasks_own_object_replaces_the_files_and_a_run_keeps_them_all(furnished, wedge, tmp_path):
    shelf = '<geom name="shelf" type="box" size=".1 .1 .01" pos="0 .5 .3"/>'
    scenery = written(tmp_path / "shelf.xml", f"<mujoco><worldbody>{shelf}</worldbody></mujoco>")
    objects = {"cube": Prop(wedge, [0.001], [0.3, 0, 0], mass=0.4)}
    task = task_of(
        furnished, objects=objects, scenery=[scenery], settings={"scene.keep": ["cube", "wall"]}
    )
    record = record_of(task, SPEC)
    assert "own cube replaces the file's" in record.report
    assert "no part of the robot: mallet (scene.keep)" in record.report
    for path in (furnished, wedge, scenery):
        path.unlink()
    env = env_of(task, dataclasses.replace(SPEC, task=record), Constants())
    assert list(env.scene.objects) == ["cube", "wall", "shelf"]
    cube = env.mj_model.body("cube")  # a pyramid's centre is a quarter of the way to its apex
    np.testing.assert_allclose([*cube.mass, *cube.ipos], [0.4, 0.0225, 0.0225, 0.01875], 1e-4)


def test_terms_read_poses_speeds_and_contacts_as_mujoco_has_them(wedge):
    objects = {
        "box": Prop("box", [0.03, 0.04, 0.05]),
        "can": Prop("cylinder", [0.03, 0.06]),
        "wedge": Prop(wedge, [0.001]),
    }
    pairs = [("box", "can"), ("box", "wedge"), ("forearm", "box")]
    pairs += [(name, "ground") for name in objects]
    env = built(task_of(objects=objects))
    model, rng, count = env.mj_model, np.random.default_rng(0), 300
    places = rng.uniform([0.25, -0.06, 0], [0.37, 0.06, 0.12], (count, 3, 3))
    turns = Rotation.random(3 * count, rng).as_quat().reshape(count, 3, 4)
    qpos = np.c_[
        rng.normal([0, 0.98, 0.41], 0.05, (count, 3)), np.dstack([places, turns]).reshape(count, -1)
    ]
    qvel = rng.normal(size=(count, model.nv))

    def read(qpos, qvel):
        data = env.physics.make_data(env._model).replace(qpos=qpos, qvel=qvel)
        m = env._moment(data, {}, jnp.zeros(3), None)
        motion = [f(x) for x in ("hand", "can") for f in (m.position, m.velocity, m.spin)]
        return jnp.vstack([*motion, m.orientation("can")]), [m.touches(*x) for x in pairs]

    motions, touches = jax.jit(jax.vmap(read), compiler_options=dict(QUICK_TO_COMPILE))(qpos, qvel)
    data, gaps = mujoco.MjData(model), []
    geoms = {x: model.body(x).geomadr[0] for x in (*objects, "forearm")} | {"ground": 0}
    parts = [(mujoco.mjtObj.mjOBJ_XBODY, model.body(x).id) for x in ("forearm", "can")]
    for data.qpos, data.qvel, motion in zip(qpos, qvel, motions, strict=True):
        mujoco.mj_forward(model, data)
        for part, speeds in zip(parts, both := np.zeros((2, 6)), strict=True):
            mujoco.mj_objectVelocity(model, data, *part, speeds, 0)
        forearm, can = data.body("forearm"), data.body("can")
        lever = 0.3 * forearm.xmat[::3]
        hand = [forearm.xpos + lever, both[0, 3:] + np.cross(both[0, :3], lever), both[0, :3]]
        expected = np.vstack([*hand, can.xpos, both[1, 3:], both[1, :3], can.xmat.reshape(3, 3)])
        np.testing.assert_allclose(motion, expected, atol=1e-5)
        gaps.append(
            [mujoco.mj_geomDistance(model, data, geoms[a], geoms[b], 1, None) for a, b in pairs]
        )
    gaps, touches = np.array(gaps), np.array(touches).T
    assert touches[gaps < 0.0005].all() and not touches[gaps > 0.002].any()
    assert (abs(touches.mean(0) - 0.5) < 0.45).all()


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"objects": {"a": Prop("box", [1, 1])}}, "'a' needs a size of 3 positive numbers"),
        ({"objects": {"a": Prop("sphere", [1], mass=-1)}}, "a positive mass or None"),
        ({"objects": {"a": Prop("gone.stl")}}, "the file gone.stl, which does not exist"),
        ({"objects": {"a": Prop("wedge.stl")}}, "'a' is 90 m across"),
        ({"objects": {"a": Prop("room.xml")}}, "Name an MJCF file in the task's `scenery`"),
        ({"objects": {f"a{k}": Prop("sphere", [1]) for k in range(30)}}, "has 33 objects"),
        ({"scenery": "room.xml"}, "is a list of files"),
        ({"scenery": ["room.xml"]}, "Two files have an object named 'wall'"),
        ({"scenery": [PUP]}, "must be an MJCF file"),
        ({"settings": {"scene.keep": ["cub"]}}, "Did you mean cube?"),
        ({"settings": {"scene.keep": ["door"]}}, "It is left out, as it has joints"),
    ],
    ids=range(11),
)
def test_a_scene_that_cannot_be_is_refused(tables, message, furnished, wedge, monkeypatch):
    monkeypatch.chdir(furnished.parent)
    with pytest.raises(UsageError, match=re.escape(message)):
        record_of(task_of(furnished, **tables), SPEC)


class Waypoints(Loader):
    names = ("scene.points",)

    def load(self, robot, settings):
        points = np.zeros((settings.get("scene.points", 1), 3))
        return super().load(robot, settings)[0], {"points": points}

    def resolved(self, scene):
        return {"scene.points": len(scene.assets["points"])}

    def effort(self, scene):
        return len(scene.assets["points"]) / 2


def test_a_loader_takes_its_settings_and_stretches_the_preset():
    frames = {"train_for_env_steps": 1_000_000, "anneal_half_life": 200_000, "rollout": 8}
    task = task_of(loader=Waypoints(), preset=frames, gpu_preset={"train_for_env_steps": 4e6})
    record = record_of(task, dataclasses.replace(SPEC, kwargs_json='{"scene.points": 5}'))
    brought = preset_of(task, record)
    assert [brought.preset[name] for name in frames] == [2_500_000, 500_000, 8]
    assert brought.gpu_preset == {"train_for_env_steps": 10_000_000}
    assert record.inferred == {"scene.points": 5}
    task.loader.names = ("points",)
    with pytest.raises(UsageError, match=r"name the loader's setting scene\.points"):
        record_of(task, SPEC)


def pages_task():
    return re.search(r"```python\n(import jax\n.*?)```", PAGE, re.DOTALL)[1]


def test_the_manuals_task_has_under_30_lines_and_is_the_example():
    example = (EXAMPLES / "push.py").read_text()
    assert len(pages_task().splitlines()) < 30
    assert example.replace('Path(__file__).with_name("arm.xml")', '"arm.xml"').endswith(
        pages_task()
    )


@pytest.mark.slow
def test_the_manuals_task_learns_to_push(train_alone, call, tmp_path):
    shutil.copy(ARM, tmp_path)
    (tmp_path / "push.py").write_text(pages_task())
    flags = dict(re.findall(r"--(\w+) (\S+)", re.search(r"push.py:push(.*)", PAGE)[1]))
    flags |= {"seed": 1, "async_rl": False, "diagnostics": False}
    train_alone(small=False, env="push.py:push", **flags).succeed()  # `call` has moved there
    text = call(evaluate, "--experiment push --json --physics mujoco --max_num_episodes 32")
    assert json.JSONDecoder().raw_decode(text)[0]["success"] > 0.75
