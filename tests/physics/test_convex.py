"""Convex hulls beside C MuJoCo: their contacts, their limit of size, and grasps."""

import json

import jax
import mujoco
import numpy as np
import pytest
import torch
from scipy.spatial import ConvexHull

import sf_brax
from benchmarks.contacts import convex_errors, two_geoms
from sf_brax.envs.agent import Agent
from sf_brax.envs.spec import EnvSpec
from sf_brax.physics import audit, hulls
from sf_brax.physics.pairs import pairs_of
from sf_brax.physics.refusals import mesh_notes
from sf_brax.physics.seam import Physics
from tests.kernel.compare import oracle
from tests.physics.generated import numbers
from tests.physics.stepping import stepped
from tests.physics.test_envs import SCENE

SLOW = pytest.mark.slow


def prism(sides, radius, half):
    """Its axis is x."""
    turns = np.linspace(0, 2 * np.pi, sides, endpoint=False)
    return np.array(
        [(x, radius * np.cos(a), radius * np.sin(a)) for x in (half, -half) for a in turns]
    )


def ball(count):
    points = np.random.default_rng(0).normal(size=(count, 3))
    return 0.1 * points / np.linalg.norm(points, axis=1, keepdims=True)


def assets(**meshes):
    each = [f'<mesh name="{k}" vertex="{numbers(x.ravel())}"/>' for k, x in meshes.items()]
    return f"<asset>{''.join(each)}</asset>"


def model_of(world, rest):
    return mujoco.MjModel.from_xml_string(f"<mujoco>{rest}<worldbody>{world}</worldbody></mujoco>")


@pytest.mark.parametrize(
    "kind",
    ["plane", "mesh", "cylinder"]
    + [pytest.param(x, marks=SLOW) for x in ("sphere", "capsule", "ellipsoid", "box")],
)
def test_a_hull_has_mujocos_depth_and_normal(kind):
    millimetres, degrees = convex_errors(two_geoms((kind, "mesh")), stock=False, count=100).T
    assert millimetres.mean() < 0.05 and np.quantile(millimetres, 0.95) < 0.2
    assert np.quantile(degrees, 0.9) < 2


@SLOW
def test_a_hull_is_no_further_from_mujoco_than_mjxs():
    model = two_geoms(("box", "mesh"))
    ours, theirs = (convex_errors(model, stock, count=100).mean(0) for stock in (False, True))
    assert (ours <= theirs).all()


def test_a_large_hull_is_reduced_and_says_by_how_much():
    drum = prism(100, 0.05, 0.1)
    world = '<geom type="plane" size="1 1 1"/>'
    world += '<body><freejoint/><geom name="roller" type="mesh" mesh="drum"/></body>'
    model = model_of(world, assets(drum=drum))
    hull = hulls.hull_of(model, 0)
    planes = ConvexHull(hull.vertices).equations
    outside = (model.mesh_vert @ planes[:, :3].T + planes[:, 3]).max()
    assert len(hull.vertices) <= hulls.MAX_VERTICES and 0 < outside < 0.002
    (note,) = mesh_notes(model)
    assert f"{1000 * outside:.2f} mm too small, on the mesh 'roller'" in note


def test_only_the_pairs_of_a_hull_that_is_too_round_go_to_mjx():
    world = '<geom name="floor" type="plane" size="1 1 1"/>' + "".join(
        f'<body pos="{k} 0 0.1"><freejoint/><geom name="{name}" {shape} contype="0"/></body>'
        for k, (name, shape) in enumerate(
            [(x, f'type="mesh" mesh="{x}"') for x in ("globe", "nut")] + [("pea", 'size="0.1"')]
        )
    )
    model = model_of(world, assets(globe=ball(500), nut=prism(6, 0.1, 0.1)))
    is_ours = {model.geom(x.geoms[0, 1]).name: bool(x.collider) for x in pairs_of(model)}
    assert is_ours == {"globe": False, "nut": True, "pea": True}
    (note,) = mesh_notes(model)
    assert "slower collider takes the plane 'floor' against the mesh 'globe'" in note


def test_an_env_with_meshes_passes_the_kernels_check_and_reports_them(monkeypatch, tmp_path):
    monkeypatch.setenv("SF_BRAX_CACHE", str(tmp_path))
    world = '<geom type="cylinder" size="0.3 0.1" pos="0 0 -0.1"/><body pos="0 0 0.025">'
    world += '<joint type="slide"/><geom type="mesh" mesh="coin" zaxis="1 0 0"/></body>'
    rest = assets(coin=prism(40, 0.05, 0.02))
    spec = EnvSpec(SCENE, "own", 1, json.dumps({"world": world, "rest": rest}), folder=".")
    assert "Convex hulls are reduced" in Agent(spec).shape.report
    env = sf_brax.make_env(SCENE, 1, device="cpu", engine="fused", world=world, rest=rest)
    env.reset(seed=0)
    data = mujoco.MjData(model := model_of(world, rest))
    for _ in range(150):
        obs, *_ = env.step(torch.zeros(1, 1))
        mujoco.mj_step(model, data)
    assert obs.item() == pytest.approx(data.qpos[0], abs=2e-4)


@SLOW
def test_hulls_past_their_budget_step_as_in_c_mujoco():
    """Of the three pairs, only one touches."""
    world = "".join(
        f'<body pos="0 0 {z}"><joint type="slide"/><geom type="mesh" mesh="rock"/></body>'
        for z in (0, 0.17, 1)
    )
    budget = '<custom><numeric name="max_geom_pairs" data="2"/></custom><option gravity="0 0 0"/>'
    model = model_of(
        world, assets(rock=np.vstack([ball(10), [[0, 0, 0.1]]]) * [1, 1, 1.2]) + budget
    )
    trial = audit.trial_of(model)
    assert trial.touching == [(0, 1)]
    assert np.median(abs(stepped(model, trial)["qvel"] - trial.after["qvel"])[:4]) < 1e-3


def grasp(pad, held):
    """Two fingers hold an object off its centre of mass, so it would also turn on single points."""
    fingers = "".join(
        f'<body pos="{0.0249 * side} 0.008 0"><joint name="{side}" type="slide" axis="{-side} 0 0" '
        f'damping="5" armature="0.1"/><geom {pad} contype="0"/></body>'
        for side in (1, -1)
    )
    rest = assets(pad=prism(4, 0.012, 0.005), nut=prism(6, 0.03, 0.02)) + (
        '<option timestep="0.005" cone="elliptic" impratio="100" iterations="20"/>'
        '<default><geom solimp="0.99 0.999 0.001" friction="0.8"/></default>'
        '<equality><joint joint1="1" joint2="-1"/></equality>'
        '<actuator><motor joint="1"/><motor joint="-1"/></actuator>'
    )
    return model_of(f'<body><freejoint/><geom {held} mass="0.1"/></body>{fingers}', rest)


BOX_PAD, MESH_PAD = 'type="box" size="0.005 0.01 0.01"', 'type="mesh" mesh="pad"'


@pytest.mark.parametrize(
    ("pad", "held"),
    [
        pytest.param(BOX_PAD, 'type="box" size="0.02 0.02 0.02"', id="boxes", marks=SLOW),
        pytest.param(MESH_PAD, 'type="mesh" mesh="nut"', id="hulls"),
        pytest.param(BOX_PAD, 'type="cylinder" size="0.02 0.03"', id="cylinder", marks=SLOW),
    ],
)
def test_a_firm_grasp_holds_without_creeping_and_a_weak_one_slips(pad, held):
    model, physics = grasp(pad, held), Physics()
    ours, start = physics.put_model(model), physics.make_data(model)

    def poses(force):
        def step(data, _):
            return physics.step(ours, data), data.qpos[:7]

        return jax.lax.scan(step, start.replace(ctrl=jax.numpy.full(2, force)), length=1100)[1]

    held_for = oracle(poses)
    firm, weak = (np.array(held_for(np.float32(force))) for force in (10, 0.4))
    data = mujoco.MjData(model)
    data.ctrl = 10
    mujoco.mj_step(model, data, 100)
    early = data.qpos[:7].copy()
    mujoco.mj_step(model, data, 999)
    creep, theirs = firm[-1] - firm[100], data.qpos[:7] - early  # over five seconds
    assert np.linalg.norm(creep[:3]) < min(1e-4, 1.5 * np.linalg.norm(theirs[:3]) + 2e-5)
    assert 2 * np.linalg.norm(creep[4:]) < np.radians(0.3)
    assert weak[-1, 2] < -0.1
