"""Our step beside C MuJoCo's, and the warning where a step is not MuJoCo's."""

import copy

import jax
import mujoco
import numpy as np
import pytest
from mujoco import mjx

from sf_brax.physics import audit
from sf_brax.physics.rays import with_a_material
from sf_brax.physics.seam import Physics
from tests.envs import puck
from tests.kernel.compare import oracle
from tests.physics.generated import generated_model
from tests.physics.stepping import stepped

CART = """
<mujoco><option timestep="0.01"/>
  <asset>
    <hfield name="hill" nrow="2" ncol="3" size="2 2 0.4 0.1" elevation="0 1 0 0.5 1 0"/></asset>
  <default><geom contype="0" conaffinity="0"/></default>
  <worldbody><geom type="hfield" hfield="hill"/>
    <body pos="0.3 0 1"><joint name="rail" type="slide" axis="1 0 0"/><geom size="0.1"/>
      <site name="nose" pos="0.2 0 0" zaxis="0.4 0.2 -1"/></body>
  </worldbody>
  <actuator><general name="drive" joint="rail" gainprm="20" {actuator}/></actuator>
  <sensor>{sensor}</sensor>
</mujoco>"""
EARLY = 'dyntype="filter" dynprm="0.03" actearly="true"'


def cart(actuator="", sensor="", material=""):
    text = CART.format(actuator=actuator, sensor=sensor)
    return mujoco.MjModel.from_xml_string(text.replace("<asset>", f"<asset>{material}"))


def relative(ours, theirs):
    return (abs(ours - theirs) / (1 + abs(theirs))).max(1, initial=0)


@pytest.mark.parametrize(
    "seed", [*range(40, 43), *(pytest.param(k, marks=pytest.mark.slow) for k in range(43, 50))]
)
def test_a_generated_model_steps_and_senses_as_in_c_mujoco(seed):
    trial = audit.trial_of(model := generated_model(seed))
    after = stepped(model, trial)
    error = relative(after["qvel"], trial.after["qvel"])
    if mujoco.mjtEq.mjEQ_CONNECT.value in model.eq_type:  # MJX's is MuJoCo's only while it is slow
        assert error[0] < 5e-4 and np.median(error) < 1e-2
        return
    assert np.median(error) < 5e-5
    assert np.median(relative(after["sensordata"], trial.after["sensordata"])) < 3e-3
    assert audit.differences(model, trial, after) == []


@pytest.mark.parametrize(
    ("parts", "named"),
    [
        ({"sensor": '<accelerometer name="imu" site="nose"/>'}, "accelerometer sensor 'imu'"),
        ({"actuator": EARLY}, "actuator 'drive' (dyntype filter"),
        (
            {"sensor": '<rangefinder site="nose"/>', "material": '<material name="paint"/>'},
            "rangefinder sensor number 0",
        ),
    ],
)
def test_what_mjx_gets_wrong_is_right_in_our_step_and_named_in_its_own(parts, named):
    trial = audit.trial_of(model := cart(**parts))
    for name, ours in stepped(model, trial).items():
        np.testing.assert_allclose(ours, trial.after[name], rtol=1e-4, atol=1e-4, err_msg=name)
    if found := audit.differences(model, trial, stock := stepped(model, trial, stock=True)):
        assert named in found[0] and len(found) == 1
    else:  # a newer MJX has mended it
        assert all(relative(stock[name], trial.after[name]).max() < 1e-3 for name in stock)


def test_a_ray_needs_no_material():
    trial = audit.trial_of(model := cart(sensor='<rangefinder site="nose"/>'))
    assert trial.after["sensordata"].min() > 0.5
    assert relative(stepped(model, trial)["sensordata"], trial.after["sensordata"]).max() < 1e-5


def test_a_feature_that_both_steps_ignore_is_named():
    trial = audit.trial_of(model := cart(actuator='delay="0.03" nsample="4"'))
    found = audit.differences(model, trial, stepped(model, trial))
    assert found == ["the force of the actuator 'drive' (its delay)"]


@pytest.mark.parametrize("seed", [4, pytest.param(13, marks=pytest.mark.slow)])
def test_changed_masses_renew_the_constants_as_mj_setconst_does(seed):
    model, random = generated_model(seed), np.random.default_rng(seed)
    changed = copy.copy(model)
    changed.body_mass *= random.uniform(0.3, 3, model.nbody)
    changed.dof_armature *= 3
    mujoco.mj_setConst(changed, mujoco.MjData(changed))
    trial = audit.trial_of(changed)
    new = {name: np.float32(getattr(changed, name)) for name in ("body_mass", "dof_armature")}
    after = stepped(model, trial, change=lambda m: m.replace(**new))
    assert trial.touching
    assert relative(after["qvel"], trial.after["qvel"]).max() < 5e-4
    assert np.median(relative(after["sensordata"], trial.after["sensordata"])) < 3e-3


def test_with_the_same_contacts_our_solver_is_mjxs_to_rounding():
    trial = audit.trial_of(model := generated_model(10))
    ours, theirs = (stepped(model, trial, x, with_a_material)["qvel"] for x in (False, True))
    assert trial.touching and np.quantile(relative(ours, theirs), 0.8) < 1e-4


@pytest.mark.parametrize(
    ("option", "geom"),
    [
        ('solver="CG"', 'type="mesh" mesh="wedge"'),
        ('integrator="RK4"', 'size="0.1"'),
        ('jacobian="sparse"', 'size="0.1"'),
    ],
)
def test_what_is_left_to_mjx_still_steps(option, geom):
    model = mujoco.MjModel.from_xml_string(f"""
    <mujoco><option {option}/>
      <asset><mesh name="wedge" vertex="0 0 -0.1  0.2 0 0  0 0.2 0  -0.2 -0.2 0"/></asset>
      <worldbody><geom type="plane" size="1 1 1"/>
        <body pos="0 0 0.1"><freejoint/><geom {geom}/></body></worldbody></mujoco>""")
    trial = audit.trial_of(model)
    assert trial.touching
    assert np.median(relative(stepped(model, trial)["qvel"], trial.after["qvel"])) < 1e-3


def test_without_damping_a_solver_that_is_cut_short_stays_as_stable_as_mujocos():
    source = mujoco.MjModel.from_xml_string(puck.MODEL)
    controls = np.random.default_rng(0).uniform(-1, 1, (8, 30, 3)).repeat(5, 1).astype("f")

    def fastest(controls):
        def step(data, control):
            return mjx.step(model, data.replace(ctrl=control)), abs(data.qvel).max()

        return jax.lax.scan(step, mjx.make_data(source), controls)[1].max()

    with Physics().standing_in():
        model = mjx.put_model(source)
        assert (
            oracle(jax.vmap(fastest))(controls) < 8
        ).all()  # MuJoCo's stay under 4, and MJX's blow up
