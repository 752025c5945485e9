"""The driver speaks Unitree's protocol, to a stand-in, and to Unitree's own code if that is there.

For the latter, SF_BRAX_UNITREE names a folder with `unitree_mujoco`, a `python` that has
`unitree_sdk2py`, pygame and what run.py needs, and the trained bundles `go2` and `g1`.
"""

import json
import os
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from sf_brax.tools.bundle.runtime import pacing, unitree
from sf_brax.tools.bundle.runtime.interface import Motors, Refused
from tests.tasks.test_bundle import bundle, run  # noqa: F401
from tests.tasks.unitree_stand_in import G1, GO2, Robot

NAMES = {"front_left": "FL", "front_right": "FR", "hind_left": "RL", "hind_right": "RR"}
NAMES |= {"roll": "hip_joint", "pitch": "thigh_joint", "knee": "calf_joint"}
G1_27 = [name for name in G1 if not re.match("waist_(roll|pitch)", name)]
G1_23 = [name for name in G1_27 if not re.search("wrist_(pitch|yaw)", name)]
START, X = 1 << 2, 1 << 10


@pytest.fixture
def connect(monkeypatch):
    """It puts a stand-in on a made-up interface. The driver's thread is stepped by the tests."""
    monkeypatch.setattr(unitree.socket, "if_nameindex", lambda: [(1, "lo"), (2, "robot0")])
    monkeypatch.setattr(unitree.Unitree, "_repeat", lambda _: None)
    monkeypatch.setattr(unitree, "_PATIENCE", 0)

    def make(*args):
        robot = Robot(monkeypatch, *args)
        for module in (unitree, pacing):
            monkeypatch.setattr(module, "time", robot)
        return robot

    return make


@pytest.fixture
def go2(request, tmp_path):
    """This is the pup's bundle, with Go2's names and within Go2's limits."""
    folder = Path(shutil.copytree(request.getfixturevalue("bundle"), tmp_path / "go2"))
    for path in (folder / "policy.json", folder / "model.xml"):
        pattern = r"(\w+_(?:left|right))_(roll|pitch|knee)"
        path.write_text(re.sub(pattern, lambda x: f"{NAMES[x[1]]}_{NAMES[x[2]]}", path.read_text()))
    about = json.loads((folder / "policy.json").read_text())
    for thigh, calf in zip(about["joints"][1::3], about["joints"][2::3], strict=True):
        thigh["limits"][0], calf["limits"][1] = -0.5, -0.84
    (folder / "policy.json").write_text(json.dumps(about))
    return about, folder


def g1(folder, names, locked=(), imu_on="pelvis"):
    """Describe a G1 with these joints, in the reverse of Unitree's order."""
    sites = {"pelvis": "", "torso": "", imu_on: '<site name="imu"/>'}
    hip = '<body><joint name="left_hip_pitch_joint"/></body>'
    torso = f'<body name="torso">{sites["torso"]}</body>'
    body = f'<body name="pelvis">{sites["pelvis"]}{hip}{torso}</body>'
    (folder / "model.xml").write_text(f"<mujoco><worldbody>{body}</worldbody></mujoco>")
    joints = [{"name": name, "passive_kd": 0.25} for name in names[::-1] if name not in locked]
    about = {"version": 4, "model": "model.xml", "imu": "imu", "observations": [], "joints": joints}
    about |= {"locked_joints": dict.fromkeys(locked, 0.0), "control_seconds": 0.02}
    return about | {"safety": {"late_seconds": 0.04}}, folder


def test_a_go2_is_taken_over_walks_by_its_remote_and_lies_down(go2, connect, monkeypatch, capsys):
    (about, folder), robot, speeds = go2, connect("unitree_go"), []
    plant = run.Simulation(about, folder)
    slots = [GO2.index(joint["name"]) for joint in about["joints"]]

    def step():
        count = len(robot.commands)
        if count:
            _, targets, _, _, kp, kd = robot.commands[-1][:, slots]
            plant.write(Motors(targets, kp, kd))
        if count == 100:
            plant.release()
        sensors = plant.read()
        for slot, angle, speed in zip(slots, *sensors[1:3], strict=True):
            robot.state.motor_state[slot].q, robot.state.motor_state[slot].dq = angle, speed
        robot.state.imu_state.quaternion = plant.data.qpos[3:7].tolist()
        robot.state.imu_state.gyroscope = sensors.angular_velocity.tolist()
        buttons = START * (count == 100 or (not count and robot.time > 1)) | X * (count == 300)
        robot.state.wireless_remote = struct.pack("<2xH5f16x", buttons, 0, 0, 0, 0, 0.55)
        speeds.extend([plant.velocity()[0]] * (200 < count < 300))

    robot.on_sleep = step
    step()
    monkeypatch.setattr(run, "__file__", str(folder / "run.py"))
    monkeypatch.setattr(run.gc, "freeze", lambda: None)
    monkeypatch.setattr(sys, "argv", ["run.py", "--robot", "unitree", "--interface", "robot0"])
    assert run.main() == 0, capsys.readouterr().err
    assert robot.calls == [(0, "robot0"), "stand down", "release"]
    alone = run.drive(run.Simulation(about, folder), run.Controller(about, folder), [0.42, 0, 0], 4)
    assert np.mean(speeds) == pytest.approx(0.42 + np.mean(alone[100:], 0)[0], abs=0.03)
    mode, target, speed, _, kp, kd = robot.commands[-1]
    assert mode.all() and not kp.any() and kd[:12].all() and not speed[:12].any()
    assert (target[12:] == 2.146e9).all() and (speed[12:] == 16000).all() and not kd[12:].any()
    assert plant.data.qpos[2] < 0.08


def test_nothing_is_sent_before_the_operator_steps_on(go2, connect):
    robot = connect("unitree_go")
    driver, controller = unitree.Unitree(*go2, "robot0"), run.Controller(*go2)
    run.drive(driver, controller, np.zeros(3), 1)
    assert controller.fault and not robot.commands and robot.mode == "normal"


def test_g1s_motors_imu_and_remote_are_in_unitrees_order(connect, tmp_path):
    robot, locked = connect("unitree_hg", 5), ["left_wrist_yaw_joint", "left_hand_thumb_0_joint"]
    for slot, motor in enumerate(robot.state.motor_state):
        motor.q, motor.dq = slot / 100, -slot
    robot.state.imu_state.quaternion = [np.cos(0.15), 0, np.sin(0.15), 0]  # Its nose is down.
    robot.state.wireless_remote = struct.pack("<2xH5f16x", 1 << 9 | START, 0.25, 0.5, 9, 9, 0.75)
    about, folder = g1(tmp_path, G1, locked)
    driver = unitree.Unitree(about | {"task": {"settings": {"robot.damping": 0.25}}}, folder, "lo")
    slots, sensors = [*range(28, 21, -1), *range(20, -1, -1), 21], driver.read()
    assert list(driver.locked_gains) == locked[:1] and robot.calls == [(1, "lo")]
    assert (-sensors.joint_velocities).tolist() == slots
    np.testing.assert_allclose(sensors.gravity, [np.sin(0.3), 0, -np.cos(0.3)])
    assert driver.read_gamepad() == ([0.75, -0.25, -0.5], unitree.Wish.DAMP)
    driver.take_over()
    driver.write(Motors(sensors.joint_positions, np.full(29, 30), np.ones(29)))
    mode, target, _, _, _, kd = robot.commands[-1]
    assert robot.calls[1:] == ["release"] and mode.tolist() == [1] * 29 + [0] * 6
    np.testing.assert_allclose(target[:29], np.arange(29) / 100)
    assert kd[:29].tolist() == [0.75] * 21 + [1] + [0.75] * 7


@pytest.mark.parametrize(
    ("mode_machine", "names", "locked", "message"),
    [
        (4, G1_23, [], ""),
        (6, G1_27, [], ""),
        (6, G1, ["waist_roll_joint", "waist_pitch_joint"], ""),
        (0, G1_23, [], ""),
        (4, G1, [], "drives right_wrist_yaw_joint, which this G1 with 23 joints lacks"),
        (5, G1_27, [], "lacks waist_roll_joint, which this G1 with 29 joints has"),
        (0, G1[:12], [], "lacks waist_yaw_joint"),
        (5, [*G1, "torso_joint"], [], "not of a Go2 or a G1, which have no torso_joint"),
    ],
)
def test_a_bundle_must_be_of_this_very_g1(mode_machine, names, locked, message, connect, tmp_path):
    connect("unitree_hg", mode_machine)
    if message:
        with pytest.raises(Refused, match=message):
            unitree.Unitree(*g1(tmp_path, names, locked), "robot0")
    else:
        driver = unitree.Unitree(*g1(tmp_path, names, locked), "robot0")
        assert len(driver.read().joint_positions) == len(names) - len(locked)


def test_what_does_not_fit_is_refused_by_name(go2, connect, tmp_path):
    (about, folder), robot = go2, connect("unitree_go")
    go1 = about | {"joints": [about["joints"][2] | {"limits": [-2.818, -0.888]}]}
    sighted = about | {"observations": [{"source": "height_scan", "is_measurable": False}]}
    for message, arguments in {
        "not of a Go2: its FL_calf_joint goes from -2.818": (go1, folder, "robot0"),
        "observes height_scan": (sighted, folder, "robot0"),
        "no network interface 'robot1', only lo, robot0": (about, folder, "robot1"),
        "no G1 speaks on robot0": (*g1(tmp_path, G1), "robot0"),
    }.items():
        with pytest.raises(Refused, match=message):
            unitree.Unitree(*arguments)
    with pytest.raises(Refused, match="IMU is on torso"):
        unitree.Unitree(*g1(tmp_path, G1, imu_on="torso"), "robot0")
    assert not robot.commands and robot.mode


def test_only_the_simulator_may_lack_the_service_that_releases_the_mode(connect, tmp_path):
    robot = connect("unitree_hg", 5)
    robot.switcher_code = 3102
    unitree.Unitree(*g1(tmp_path, G1), "lo").take_over()
    driver = unitree.Unitree(*g1(tmp_path, G1), "robot0")
    with pytest.raises(Refused, match="gives the error 3102"):
        driver.take_over()
    driver.write(Motors(*np.ones((3, 29))))
    assert not robot.commands


def test_the_driver_repeats_its_command_and_damps_if_the_loop_hangs(connect, tmp_path):
    robot = connect("unitree_hg", 5)
    driver, motors = unitree.Unitree(*g1(tmp_path, G1), "robot0"), Motors(*np.ones((3, 29)))
    driver.take_over()
    robot.sleep(1)
    driver.write(motors)
    for _ in range(2):
        robot.sleep(0.035)
        driver._repeat_once()
    driver.write(motors)
    assert [(x[4].max(), x[5].max()) for x in robot.commands] == [(1, 1), (1, 1), (0, 1), (0, 1)]
    assert "missed its deadline" in driver.read().fault


def test_silence_heat_and_an_empty_imu_show_in_the_readings(connect, tmp_path):
    robot = connect("unitree_hg", 5)
    driver = unitree.Unitree(*g1(tmp_path, G1), "robot0")
    robot.state.motor_state[3].temperature, robot.state.imu_state.quaternion = [90, 99], [0] * 4
    robot.sleep(0)
    robot.time += 1
    sensors = driver.read()
    assert driver.now() - sensors.time == 1 and not sensors.gravity.any()
    assert sensors.fault == "the motor of left_knee_joint is at 90 degrees"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["go2", "g1"])
def test_it_walks_in_unitrees_simulator_through_unitrees_sdk(name):
    if not os.environ.get("SF_BRAX_UNITREE"):
        pytest.skip("SF_BRAX_UNITREE does not name a folder with Unitree's code")
    place = Path(os.environ["SF_BRAX_UNITREE"]).absolute()
    confined = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"']
    rig = [place / "python", Path(__file__).with_name("unitree_rig.py"), place / "unitree_mujoco"]
    words = [*confined, "sh", *rig, place / name, name, "6"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    seen = json.loads(done.stdout.splitlines()[-1])
    assert seen["code"] == 0 and seen["last_kp"] == 0, done.stderr
    assert seen["calls"] == ["stand down"] * (name == "go2") + ["release", "command"]
    assert seen["checksums"][0] == seen["checksums"][1] > 500
    about = json.loads((place / name / "policy.json").read_text())
    asked = (0.5 - 0.1) / 0.9 * about["commands"]["forward"][1]
    np.testing.assert_allclose(seen["velocity"][:2], [asked, 0], atol=0.15)
    for joint, angle in about["locked_joints"].items():
        assert seen["angles"].get(joint, angle) == pytest.approx(angle, abs=0.1)
