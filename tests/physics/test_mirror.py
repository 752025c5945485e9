"""Left and right, found from a model's geometry alone."""

import mujoco
import numpy as np
import pytest

from sf_brax.physics.mirror import VECTOR, Asymmetric, Swap, geom_swap, joint_swap

LEG = """<body pos="0.2 {y} 0"><joint name="{side}_a" axis="{a}"/><geom size="0.03"/>
  <body pos="0 0 -0.2"><joint name="{side}_b" axis="{b}" type="{kind}"/>
    <geom name="{side}" size="0.03" pos="0.1 0 -0.2"/></body></body>"""


def robot(left, right, kind="hinge", y=-0.1):
    legs = [
        LEG.format(side=side, y=place, a=" ".join(map(str, a)), b=" ".join(map(str, b)), kind=kind)
        for side, place, (a, b) in (("left", 0.1, left), ("right", y, right))
    ]
    tail = '<body pos="-0.3 0 0"><joint axis="0 0 1"/><geom size="0.03" pos="-0.1 0 0"/></body>'
    return mujoco.MjModel.from_xml_string(
        '<mujoco><worldbody><body pos="3 2 1" euler="0 0 40"><freejoint/><geom size="0.1"/>'
        f"{legs[0]}{tail}{legs[1]}</body></worldbody></mujoco>"
    )


@pytest.mark.parametrize("kind", ["hinge", "slide"])
@pytest.mark.parametrize("seed", range(6))
def test_mirrored_joints_put_every_geom_at_its_image(kind, seed):
    rng = np.random.default_rng(seed)
    axes = rng.normal(size=(2, 3))
    model = robot(axes, VECTOR(axes) * rng.choice([-1, 1], (2, 1)), kind)
    angles, data, places = rng.normal(size=5), mujoco.MjData(model), []
    for joints in (angles, joint_swap(model)(angles)):
        data.qpos = 0, 0, 0, 1, 0, 0, 0, *joints
        mujoco.mj_kinematics(model, data)
        places.append(data.geom_xpos.ravel().copy())
    geoms = geom_swap(model, range(model.ngeom))
    assert geoms.sources == (0, 4, 5, 3, 1, 2)
    np.testing.assert_allclose(geoms.of_each(VECTOR)(places[0]), places[1], atol=1e-9)


def test_a_joint_without_an_image_is_named():
    x, y = (1, 0, 0), (0, 1, 0)
    with pytest.raises(Asymmetric, match="left_b"):
        joint_swap(robot((x, y), (x, x)))
    with pytest.raises(Asymmetric, match="left_a"):
        joint_swap(robot((x, y), (x, y), y=-0.15))


def test_swaps_join_end_to_end():
    assert Swap.joined(Swap((1, 0), (1, 1)), VECTOR)(np.arange(5)).tolist() == [1, 0, 2, -3, 4]
