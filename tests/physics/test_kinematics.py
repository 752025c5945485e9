"""Our forward kinematics beside C MuJoCo's."""

import jax
import mujoco
import numpy as np
import pytest

from sf_brax.physics.kinematics import kinematics
from sf_brax.physics.seam import Physics
from tests.physics.generated import generated_model

FIELDS = "xpos xquat xmat xipos ximat xanchor xaxis geom_xpos geom_xmat site_xpos site_xmat"
ODD_PARTS = """
<mujoco><default><geom size="0.1" pos="0.1 0 0.2" euler="5 10 20" contype="0" conaffinity="0"/>
  </default>
  <worldbody><site pos="1 2 3" euler="0 30 0"/>
    <body mocap="true" pos="1 0 0"><geom/><body pos="0 1 0" euler="40 0 0"><geom/></body></body>
    <body pos="0 0 2" euler="10 20 30"><freejoint/><geom/>
      <body pos="0.2 0 0" euler="0 50 0"><geom/>
        <body pos="0 0.3 0" euler="0 0 70"><geom/><site pos="0.1 0.2 0.3" euler="9 8 7"/>
          <joint type="slide" axis="1 2 0" pos="0.1 0 0" ref="0.2"/>
          <joint axis="0 1 1" pos="0 0.1 0.2" ref="25"/>
          <joint type="ball" pos="0.3 0.1 0"/></body></body></body>
    <body pos="3 0 0" euler="0 0 45"><joint pos="0 0.5 0"/><geom/></body>
  </worldbody>
</mujoco>"""
NO_JOINTS = '<mujoco><worldbody><body pos="1 2 3"><geom size="1"/></body></worldbody></mujoco>'


@pytest.mark.parametrize("source", [ODD_PARTS, NO_JOINTS, 40, 41], ids=["odd", "still", "40", "41"])
def test_every_frame_is_where_c_mujoco_has_it(source):
    is_text = isinstance(source, str)
    model = mujoco.MjModel.from_xml_string(source) if is_text else generated_model(source)
    theirs, physics, random = mujoco.MjData(model), Physics(), np.random.default_rng(0)
    state = {
        name: random.normal(size=getattr(theirs, name).shape).astype(np.float32)
        for name in ("qpos", "mocap_pos", "mocap_quat")
    }
    for name, values in state.items():
        getattr(theirs, name)[:] = values
    mujoco.mj_kinematics(model, theirs)
    mujoco.mj_normalizeQuat(model, theirs.qpos)
    blank = physics.make_data(model)
    ours = jax.jit(kinematics)(physics.put_model(model), blank.replace(**state))
    for name in ("qpos", *FIELDS.split()):
        found = getattr(ours, name)
        assert found.shape == getattr(blank, name).shape, name
        np.testing.assert_allclose(
            found.ravel(), getattr(theirs, name).ravel(), 0, 1e-5, False, name
        )
