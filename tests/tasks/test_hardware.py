"""The task's motors and sensors, against their laws written out, and C MuJoCo's plain dynamics."""

import copy

import mujoco
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import sf_brax
from sf_brax.envs import own_presets
from sf_brax.envs.velocity import rows_of
from sf_brax.physics.variants import change
from sf_brax.runs.checkpoint_bytes import is_finite
from tests.robots.generated import Part, X, Y, mjcf, urdf, walker
from tests.robots.models import PUP, loaded, written
from tests.tasks.test_velocity import QUIET, Agents

STEP = 0.005
FAULTY = {"strength": 0.6, "speed_limit": 0.3, "armature": 2.0, "joint_friction": 0.03}
ERRORS = "env.info['events.randomisation']['errors']"


def drawn(agents, name):
    rows = [k for k, x in enumerate(agents.shape.state_fields) if f"{ERRORS}['{name}']" in x]
    return agents.state[rows].T.numpy()


def ranges(values):
    return {f"random.{name}": [value, value] for name, value in values.items()}


def by_the_law(robot, qpos, qvel, warm_start, targets, offsets, values):
    """Step a model without actuators, with each DC motor's torque applied from outside."""
    model = robot.simple_spec(None, STEP).compile()
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ACTUATION.value
    limit = robot.column("torque_limit")
    model.dof_damping[:] = 0
    model.dof_armature[6:] *= values["armature"]
    model.dof_frictionloss[6:] = values["joint_friction"] * limit
    mujoco.mj_setConst(model, data := mujoco.MjData(model))
    model.opt.iterations, model.opt.ls_iterations = 1, 15  # as in training
    data.qpos, data.qvel, data.qacc_warmstart = qpos, qvel, warm_start
    for _ in range(4):
        angles, speeds = data.qpos[7:] + offsets, data.qvel[6:]
        asked = robot.column("kp") * (targets - angles) - robot.column("kd") * speeds
        share = speeds / (values["speed_limit"] * robot.column("speed_limit"))
        given = np.clip(asked, limit * (-1 - share), limit * (1 - share))
        data.qfrc_applied[6:] = values["strength"] * given
        mujoco.mj_step(model, data)
    return data.qpos[7:]


def test_motors_are_weak_slow_and_rough_as_drawn(first_steps):
    robot, rng = loaded(PUP), np.random.default_rng(0)
    agents = Agents(**QUIET | ranges(FAULTY) | {"random.encoder_offset": 0.1})
    ideal = {"strength": 1, "speed_limit": 1, "armature": 1, "joint_friction": 0}
    laws = {"right": FAULTY} | {name: FAULTY | {name: x} for name, x in ideal.items()}
    misses = {name: [] for name in [*laws, "offsets"]}
    agents.state[agents.qpos[2]] = 2.0  # no contact blurs the comparison
    low, high = np.array([joint.limits for joint in robot.joints]).T
    for _ in range(8):
        (qpos, qvel), action = agents.joints(), rng.choice([-1.0, 1.0], (16, 12))
        offsets = drawn(agents, "encoder_offset")
        warm = agents.state[rows_of(agents.shape.state_fields, "env.data.qacc_warmstart")].T.numpy()
        targets = np.clip(robot.column("pose") + action / 2, low, high)
        agents.step(action)
        for k in np.flatnonzero(~agents.fell):
            start = robot, qpos[k], qvel[k], warm[k], targets[k]
            found = {name: by_the_law(*start, offsets[k], x) for name, x in laws.items()}
            found["offsets"] = by_the_law(*start, 0, FAULTY)
            for name, angles in found.items():
                misses[name].append(abs(angles - agents.joints()[0][k, 7:]).max())
    right, *wrong = (np.median(each) for each in misses.values())
    assert right < 2e-4 and min(wrong) > 1e-3, (right, wrong)


def test_c_mujoco_keeps_a_servo_that_makes_up_for_its_back_emf():
    model = loaded(PUP).simple_spec(None, STEP).compile()
    gains, biases = model.actuator_gainprm.copy(), model.actuator_biasprm.copy()
    gains[:, 0], biases[:, 1:3] = 8, [-8, 0.25]
    changed = change(copy.copy(model), {"actuator_gainprm": gains, "actuator_biasprm": biases})
    assert (changed.actuator_biasprm[:, 2] == 0.25).all()


@pytest.mark.parametrize("seconds", [0.0, 0.04, 0.07])
def test_sensors_read_late_with_lasting_errors(seconds, first_steps):
    errors = {"encoder_offset": 0.05, "gyro_bias": 0.1, "imu_tilt": 0.06}
    settings = {f"random.{name}": x for name, x in errors.items()}
    agents = Agents(**QUIET | settings | ranges({"sensor_delay": seconds}))
    names = "angular_velocity", "gravity", "joint_positions", "joint_velocities"
    first, truths = {name: drawn(agents, name) for name in errors}, []
    for action in np.random.default_rng(0).uniform(-0.3, 0.3, (6, 16, 12)):
        agents.step(action)
        truths.insert(0, [agents.entry(f"privileged_state/{name}").copy() for name in names])
    whole, part = divmod(round(seconds / 0.02, 6), 1)
    pairs = zip(truths[int(whole)], truths[int(whole) + 1], strict=True)
    spin, down, angles, speeds = ((1 - part) * new + part * old for new, old in pairs)
    into_imu = Rotation.from_rotvec(first["imu_tilt"]).inv()
    wanted = [into_imu.apply(spin) + first["gyro_bias"], into_imu.apply(down)]
    wanted += [angles + first["encoder_offset"], speeds]
    for name, value in zip(names, wanted, strict=True):
        seen = agents.entry(f"state/{name}")[:, : value.shape[1]]
        np.testing.assert_allclose(seen, value, atol=5e-4, err_msg=name)
    for name, reach in errors.items():
        assert 0.8 * reach < abs(first[name]).max() <= reach


def test_a_late_sensor_needs_room_for_its_past():
    with pytest.raises(sf_brax.UsageError, match=r"raise control\.max_delay"):
        Agents().envs.set_parameters({"random.sensor_delay": [0, 0.2]})


def test_the_clock_stops_while_the_robot_is_told_to_stand(first_steps):
    for stops in (1.0, 0.0):
        agents = Agents(commands={"still": 0.5, "seconds": 1e9}, gait={"stops": stops})
        is_moving = agents.entry("state/command").any(1)
        agents.step(np.zeros((16, 12)))
        sizes = np.hypot(*agents.entry("state/clock").T)
        assert 0 < is_moving.sum() < 16
        np.testing.assert_allclose(sizes, is_moving | (stops == 0), atol=1e-6)
        assert ((agents.metrics["reward/stand"] > 0).numpy() == ~is_moving).all()


def test_a_robot_with_unlimited_joints_can_be_saved(tmp_path):
    path = written(tmp_path / "roller.urdf", urdf(walker(legs=2, end="wheel")))
    record = own_presets.read(own_presets.preset_spec(f"velocity:{path}", "{}", "")).task
    assert is_finite(record.as_plain()) and record.settings["commands.sideways"] == [0, 0]


def roller_with_a_tail():
    """It has wheels, a tail on a passive spring, and a flag that a linkage ties to the tail."""
    parts = walker(end="wheel")
    parts += [Part("tail", "base", -0.2 * X, 0.4, Y), Part("flag", "base", 0.2 * X, 0.4, Y)]
    tie = '<equality><joint joint1="flag" joint2="tail" polycoef="0 -2 0 0 0"/></equality>'
    text = mjcf(parts, more=tie).replace('joint name="tail"', 'joint name="tail" stiffness="2"')
    for name in ("tail", "flag"):
        text = text.replace(f'<motor joint="{name}" forcerange="-20.0 20.0"/>', "")
    return text


@pytest.mark.slow
def test_wheels_and_tied_passive_joints_step_as_in_mujoco(tmp_path):
    path = written(tmp_path / "roller.xml", roller_with_a_tail())
    robot, agents = loaded(path), Agents(f"velocity:{path}", **QUIET)
    assert (len(robot.wheels), len(robot.driven), len(robot.tied)) == (4, 16, 2)
    assert agents.entry("privileged_state/joint_positions").shape == (16, 12)
    model, misses = robot.simple_spec(None, STEP).compile(), []
    agents.state[agents.qvel[-2:]] = torch.tensor([[1.0], [-2.0]])
    action, start = 0.5 * np.isin(robot.driven, robot.wheels), agents.joints()[0].copy()
    for _ in range(100):
        data, (qpos, qvel) = mujoco.MjData(model), agents.joints()
        warm = agents.state[rows_of(agents.shape.state_fields, "env.data.qacc_warmstart"), 0]
        data.qpos, data.qvel, data.qacc_warmstart = qpos[0], qvel[0], warm
        data.ctrl = robot.column("pose")[robot.actuated]
        data.ctrl[[robot.actuated.index(k) for k in robot.wheels]] = (
            0.5 * (robot.column("action_scale")[robot.wheels])
        )
        mujoco.mj_step(model, data, 4)
        agents.step(np.tile(action, (16, 1)))
        misses.append(abs(agents.joints()[0][0] - data.qpos).max())
    assert np.median(misses) < 1e-4
    rim = 0.5 * robot.column("action_scale")[robot.wheels[0]] * robot.legs[0].radius
    ahead = agents.entry("privileged_state/linear_velocity")[:, 0]
    np.testing.assert_allclose(ahead, rim, rtol=0.1)
    assert np.linalg.norm((agents.joints()[0] - start)[:, :2], axis=1).min() > 1.5 * rim


def test_a_command_that_asks_for_a_run_gets_a_longer_preset():
    for top, tables in ((0.8, ()), (3.0, ("task_fast",))):
        spec = own_presets.preset_spec(f"velocity:{PUP}", f'{{"commands.forward": [0, {top}]}}', "")
        assert own_presets.cached_or_read(spec).tables == tables
