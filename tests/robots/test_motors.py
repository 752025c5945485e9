"""A file's own motors are kept where they are plausible, and wheels get velocity servos."""

import mujoco
import numpy as np
import pytest

from sf_brax.errors import UsageError
from sf_brax.robots.standing import stand
from tests.robots.generated import Part, Y, changed, mjcf, urdf, walker
from tests.robots.models import made, names, said

DAMPED = '<default><joint damping="{}" frictionloss="0.1" armature="0.02"/></default>'


@pytest.mark.parametrize("legs", [2, 4])
def test_a_wheel_is_found_and_gets_a_speed_for_its_action(legs, tmp_path):
    robot = made(tmp_path, urdf(walker(legs, "wheel")), kp=40)
    assert [x[3:] for x in names(robot, robot.wheels)] == ["end"] * legs
    assert all(x.radius == 0.08 and x.wheel not in x.joints and not x.is_flat for x in robot.legs)
    motor = robot.motors["l0_end"]
    assert (motor.kind, motor.kp, motor.pose) == ("velocity", 0, 0)
    assert motor.action_scale * 0.08 == pytest.approx((0.4 / 0.45) ** 0.5, rel=0.01)
    assert robot.mirror_images()["l0_end"] == "r0_end"


def test_it_rolls_as_fast_on_its_training_balls_as_on_its_wheels(tmp_path):
    robot = made(tmp_path, urdf(walker(4, "wheel")))
    for spec in (robot.simple_spec(None, 0.005), robot.original_spec(None, 0.005)):
        mujoco.mj_resetDataKeyframe(model := spec.compile(), data := mujoco.MjData(model), 0)
        data.ctrl[robot.wheels] = 5.0
        mujoco.mj_step(model, data, 500)
        assert data.qvel[:3] == pytest.approx([0.4, 0, 0], abs=0.02)


def test_a_wheel_with_limits_is_pointed_out_and_can_be_named(tmp_path):
    text = urdf(changed(walker(4, "wheel"), "_end", limits=(-3.14, 3.14)))
    assert not (robot := made(tmp_path, text)).wheels and "robot.wheels" in said(robot)
    robot = made(tmp_path, text, wheels=["*_end"])
    assert [robot.joints[k].limits for k in robot.wheels] == [(-np.inf, np.inf)] * 4
    with pytest.raises(UsageError, match="'l0_knee', which is not a leg's last joint"):
        made(tmp_path, text, wheels=["l0_knee"])


def test_the_files_servos_are_kept_whole_and_in_their_order(tmp_path):
    servo = 'position kp="20" kv="0.1" gear="2" armature="0.001" damping="0.05" '
    servo += 'delay="0.01" nsample="4"'
    text = mjcf(walker(), np.random.default_rng(0), 10, servo, DAMPED.format(3))
    robot, model = made(tmp_path, text), mujoco.MjModel.from_xml_string(text)
    order = [model.joint(k).name for k in model.actuator_trnid[:, 0]]
    assert names(robot, robot.driven) == order != names(robot, robot.actuated)
    motor = robot.motors["l0_knee"]
    assert (motor.kp, motor.kd, motor.damping) == pytest.approx((80, 3.6, 3.2))
    assert (motor.armature, motor.friction, motor.delay) == pytest.approx((0.024, 0.1, 0.01))
    assert (motor.torque_limit, motor.speed_limit) == pytest.approx((20, 20 / 3.2))
    assert "The PD gains are the file's: all motors" in said(robot)


@pytest.mark.parametrize(
    ("servo", "is_kp_kept", "why"),
    [
        ('position kp="900" kv="30"', False, "so stiff"),
        ('position kp="1" kv="0.1"', False, "too soft"),
        ('position kp="30"', True, "would ring"),
    ],
)
def test_gains_that_no_policy_could_use_are_replaced_with_the_reason(
    servo, is_kp_kept, why, tmp_path
):
    usual = made(tmp_path, mjcf(walker())).motors["l0_knee"]
    motor = (robot := made(tmp_path, mjcf(walker(), actuator=servo))).motors["l0_knee"]
    assert motor.kp == (30 if is_kp_kept else usual.kp) and why in said(robot)
    assert motor.kd / motor.kp == pytest.approx(usual.kd / usual.kp, rel=0.01)


def test_an_inferred_kp_keeps_up_with_the_files_damping(tmp_path):
    assert made(tmp_path, mjcf(walker(), more=DAMPED.format(5))).motors["l0_knee"].kp == 50
    robot = made(tmp_path, mjcf(walker(), more=DAMPED.format(500)))
    assert robot.motors["l0_knee"].damping == 0 and "could not turn against" in said(robot)


def test_a_speed_limit_holds_in_c_mujoco_and_leaves_the_pd_law_below_it(tmp_path):
    robot = made(tmp_path, urdf(walker(), velocity=2), kp=200, kd=0.5)
    model = robot.simple_spec(None, 0.005).compile()
    mujoco.mj_resetDataKeyframe(model, data := mujoco.MjData(model), 0)
    data.qpos[2], data.qvel[8] = 50, 0.3
    mujoco.mj_forward(model, data)
    assert data.qfrc_actuator[8] + data.qfrc_passive[8] == pytest.approx(-0.5 * 0.3, abs=0.01)
    data.ctrl[2] = -2.6
    mujoco.mj_step(model, data, 40)
    assert data.qvel[8] == pytest.approx(-2, rel=0.02)


@pytest.mark.parametrize("velocity", [0, 1, 1000])
def test_a_placeholder_for_a_speed_limit_is_left_out(velocity, tmp_path):
    robot = made(tmp_path, urdf(walker(), velocity=velocity))
    assert np.isinf(robot.column("speed_limit")).all() and "robot.speed_limit" in said(robot)


def test_the_new_settings_reach_the_motors(tmp_path):
    text = mjcf(walker(), actuator='position kp="40" kv="0.5"', more=DAMPED.format(1))
    given = {"friction": 0.3, "delay": 0.02, "strength": 0.8, "damping": 0.25}
    motor = made(tmp_path, text, **given).motors["l0_knee"]
    assert {name: getattr(motor, name) for name in given} == given
    assert (motor.kd, motor.speed_limit) == (0.75, 80)
    motor = made(tmp_path, text, damping=0.25, kd=2, speed_limit=7).motors["l0_knee"]
    assert (motor.kd, motor.damping, motor.speed_limit) == (2, 0.25, 7)
    assert made(tmp_path, urdf(walker()), speed_limit=0).motors["l0_knee"].speed_limit == np.inf


def test_legs_that_would_sink_are_stiffened_and_it_is_said(tmp_path):
    text = mjcf(walker(), actuator='position kp="9" kv="0.2"')
    assert stand(made(tmp_path, text, kp=9), 0.005).problem
    robot = made(tmp_path, text)
    assert robot.motors["l0_knee"].kp == 18 and "doubled" in said(robot)
    assert not stand(robot, 0.005).problem


def test_a_slow_strong_finger_gets_gains_that_can_swing_its_rotor(tmp_path):
    finger = Part("finger", "base", np.array([0, 0, 0.5]), 0.01, Y, (-1, 1))
    robot = made(tmp_path, urdf([walker()[0], finger], effort=50, velocity=2), walks=False)
    model = robot.simple_spec(None, 0.005).compile()
    (data := mujoco.MjData(model)).ctrl = 0.2
    mujoco.mj_step(model, data, 100)
    assert data.qpos[0] == pytest.approx(0.2, abs=0.02)
