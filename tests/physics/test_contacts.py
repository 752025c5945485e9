"""Colliders and rays beside C MuJoCo's, in random poses, and feet on height fields."""

import functools

import jax
import mujoco
import numpy as np
import pytest

from benchmarks.contacts import FEET, foot_ends
from sf_brax.physics import rays
from sf_brax.physics.colliders.table import COLLIDERS, GROUNDS, HFIELD, least_distance
from sf_brax.physics.geometry import Geom
from sf_brax.physics.seam import Physics

NAMES = {int(k): name[7:].lower() for name, k in mujoco.mjtGeom.__members__.items()}


def grazing_poses(kinds, count=60):
    """Two geoms that overlap by up to 4 mm, and how far C MuJoCo says that they do."""
    random, sizes = np.random.default_rng(sum(kinds)), ("0.05 0.08 0.06", "0.04 0.07 0.09")
    bodies = "".join(
        f'<body mocap="true"><geom type="{NAMES[kind]}" size="{size}"/></body>'
        for kind, size in zip(kinds, sizes, strict=True)
    )
    model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{bodies}</worldbody></mujoco>")
    data, poses = mujoco.MjData(model), []
    while len(poses) < count:
        data.mocap_pos[1], data.mocap_quat = random.normal(0, 0.08, 3), random.normal(size=(2, 4))
        mujoco.mj_kinematics(model, data)
        if -0.004 < (dist := mujoco.mj_geomDistance(model, data, 0, 1, 0.01, None)) < 0:
            arrays = data.geom_xpos, data.geom_xmat.reshape(2, 3, 3), model.geom_size
            poses.append([*(Geom(*(np.float32(x[k]) for x in arrays)) for k in range(2)), dist])
    return jax.tree.map(lambda *x: np.array(x), *poses)


@pytest.mark.parametrize(
    "kinds", [x for x in COLLIDERS if x[0] != HFIELD], ids=lambda x: f"{NAMES[x[0]]}-{NAMES[x[1]]}"
)
def test_a_collider_finds_mujocos_depth_and_its_bound_never_hides_it(kinds):
    a, b, dist = grazing_poses(kinds)
    error = abs(jax.jit(jax.vmap(COLLIDERS[kinds].collide))(a, b).dist.min(1) - dist)
    assert np.median(error) < 1e-4 and np.quantile(error, 0.9) < 2e-3
    if kinds[0] not in GROUNDS:
        assert (
            jax.jit(jax.vmap(functools.partial(least_distance, kinds)))(a, b) < dist + 1e-4
        ).all()


@pytest.mark.parametrize("kind", FEET)
def test_a_foot_neither_sinks_into_a_height_field_nor_catches_on_it(kind):
    error = abs(foot_ends(kind, stock=False) - foot_ends(kind, stock=None))
    assert error[:, 2].max() < 0.5 and error[:, :2].max() < 1.5  # millimetres


def test_rays_meet_height_fields_and_cylinders_where_mujocos_do():
    model = mujoco.MjModel.from_xml_string("""
    <mujoco><asset><hfield name="land" nrow="9" ncol="12" size="1 0.8 0.3 0.1"/></asset>
      <worldbody><geom type="hfield" hfield="land" pos="0.1 0 0" euler="5 0 30"/>
        <geom type="cylinder" size="0.2 0.1" pos="0 0 0.5" euler="40 0 0"/>
        <geom size="0.2" pos="0.6 0 0.5"/></worldbody></mujoco>""")
    random, data, physics = np.random.default_rng(0), mujoco.MjData(model), Physics()
    model.hfield_data[:] = random.uniform(0, 1, 108)
    mujoco.mj_forward(model, data)
    starts, ends = (
        random.uniform([-1.3, -1.3, 0.35], 1.3, (300, 3)),
        random.normal(0, 0.5, (300, 3)),
    )
    ways = (ends - starts) / np.linalg.norm(ends - starts, axis=1, keepdims=True)
    hit, wanted = np.zeros(1, np.int32), []
    for start, way in zip(starts, ways, strict=True):
        wanted.append((mujoco.mj_ray(model, data, start, way, None, 1, -1, hit), hit[0]))
    d = physics.make_data(model).replace(
        geom_xpos=data.geom_xpos, geom_xmat=data.geom_xmat.reshape(-1, 3, 3)
    )
    d = jax.tree.map(jax.numpy.asarray, d)
    got = jax.jit(jax.vmap(functools.partial(rays.ray, physics.put_model(model), d)))(starts, ways)
    assert {geom for _, geom in wanted} == {-1, 0, 1, 2}
    np.testing.assert_allclose(np.transpose(got), wanted, atol=1e-4)
