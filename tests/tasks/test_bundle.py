"""Bundles, as a user of the robot gets them."""

import dataclasses
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import mujoco
import numpy as np
import pytest

from sf_brax import enjoy, export
from sf_brax.errors import UsageError
from sf_brax.robots.assembly import IMU
from sf_brax.tools.bundle import description
from sf_brax.tools.bundle.folder import check_place, replacing
from sf_brax.tools.bundle.matching import Matched
from sf_brax.tools.bundle.rest_pose import rest_pose
from tests.robots.models import BIPED, EXAMPLES, PUP, loaded, pup_with, written

# Importing it by `run` turns its telemetry off first.
run = pytest.importorskip("sf_brax.tools.bundle.run")

STORED = Path(__file__).parents[1] / "data" / "bundle_1"
ALONE = """import runpy, sys
sys.modules.update(dict.fromkeys(["sf_brax", "torch", "jax", "scipy", "onnx"]))
runpy.run_path(sys.argv.pop(1), run_name="__main__")"""


@pytest.fixture(scope="session")
def bundle(first_steps, once):
    folder, log = once("sf_brax.export", experiment="pup", bundle=first_steps[0].parent / "bundle")
    assert (
        "run.py observes what the env does, over 25 steps" in log and "no usual sensor" not in log
    )
    assert "warp" not in log  # MJX prints that it lacks it
    return folder / "bundle"


def run_py(folder, flags):
    words = [sys.executable, "-c", ALONE, folder / "run.py", *flags.split()]
    return subprocess.run(words, capture_output=True, text=True, input="")


def errors_in(output):
    return [
        float(x) for x in re.search(r"linear_error (\S+) m/s, yaw_error (\S+)", output).groups()
    ]


def test_it_runs_anywhere_without_sf_brax(bundle, tmp_path):
    moved = Path(shutil.copytree(bundle, tmp_path / "moved"))
    done = run_py(moved, "--command 0.3 0 0 --seconds 3")
    assert done.returncode == 0 and errors_in(done.stdout)[0] < 0.4
    assert "trained for forward from" in run_py(moved, "--command 9 0 0").stderr
    files = [path for path in bundle.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    assert not [path.name for path in files if bytes(PUP.parent) in path.read_bytes()]


def test_policy_json_describes_the_robot(bundle):
    about = json.loads((bundle / "policy.json").read_text())
    knee = {
        "name": "front_left_knee",
        "limits": [-2.6, -0.3],
        "torque_limit": 6,
        "action_scale": 0.5,
    }
    assert about["joints"][2].items() >= knee.items() and about["control_seconds"] == 0.02
    gyro = {"frame": "imu", "unit": "rad/s", "history": 3, "history_order": "newest_first"}
    assert about["observations"][0].items() >= gyro.items()
    stored = json.loads((STORED.with_name("bundle_4") / "policy.json").read_text())
    assert stored["version"] == about["version"] and stored.keys() == about.keys()
    for part in ("safety", "simulation"):
        assert stored[part].keys() == about[part].keys()
    assert stored["joints"][0].keys() == about["joints"][0].keys()


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_each_version_of_policy_json_still_walks(version, bundle, tmp_path):
    folder = Path(shutil.copytree(bundle, tmp_path / "bundle"))
    shutil.copy(STORED.with_name(f"bundle_{version}") / "policy.json", folder)
    done = run_py(folder, "--command 0.3 0 0 --seconds 2")
    assert done.returncode == 0 and errors_in(done.stdout)[0] < 0.4


def test_a_class_with_the_four_methods_replaces_the_simulation(bundle, tmp_path):
    folder = Path(shutil.copytree(bundle, tmp_path / "bundle"))
    own = """class Simulation:
    def __init__(self, about, folder):
        self.steps, self.angles = 0, np.array([x["default"] for x in about["joints"]])
    def now(self):
        return 0.02 * self.steps
    def read(self):
        return Sensors(self.now(), self.angles, np.zeros(12), np.zeros(3), -np.eye(3)[2])
    def write(self, motors):
        self.steps += 1
    def release(self):
        print("Released after", self.steps)
"""
    text = (folder / "run.py").read_text()
    (folder / "run.py").write_text(re.sub(r"(?s)class Simulation.*?\n\n\n", own, text))
    done = run_py(folder, "--command 0.3 0 0 --seconds 1")
    assert done.returncode == 0 and "Released after 50" in done.stdout


def test_kd_is_all_the_damping_that_training_had(tmp_path):
    limit = re.search(r"<limit [^>]*>", PUP.read_text())[0]
    robot = loaded(pup_with(tmp_path, limit, f'{limit}<dynamics damping="0.25"/>'), kd=0.375)
    spec = robot.original_spec(None, 0.005)
    motors = Matched(robot, {}).motors()
    wiring = description.Wiring(spec, {}, robot.home(), IMU, 0.02, [], {}, {})
    wiring.latency.add_to(spec, IMU, 0.02)
    about = description.document(dataclasses.replace(wiring, motors=motors), spec.compile(), {})
    gains = [(joint["kd"], joint["passive_kd"]) for joint in about["joints"]]
    assert gains == [(0.375, 0.25)] + [(0.375, 0)] * 11

    (tmp_path / "model.xml").write_text(spec.to_xml())
    simulation, kd = run.Simulation(about, tmp_path), np.array(gains)[:, 0]
    simulation.write(run.Motors(robot.column("pose"), np.zeros(12), kd))
    data = simulation.data
    data.qvel[6:] = 1
    mujoco.mj_forward(simulation.model, data)
    np.testing.assert_allclose((data.qfrc_actuator + data.qfrc_passive)[6:], -kd, rtol=1e-5)


@pytest.mark.parametrize("legs", [2, 4])
def test_the_rest_pose_is_low_within_the_limits_and_on_the_same_feet(legs, tmp_path):
    robot = loaded(PUP if legs == 4 else written(tmp_path / "biped.xml", BIPED))
    model = robot.original_spec(None, 0.005).compile()
    rest, data, feet = rest_pose(model, robot.home()), mujoco.MjData(model), []
    for data.qpos in (robot.home(), rest):
        mujoco.mj_forward(model, data)
        lowest = data.geom_xpos[1:, 2].argsort()[:legs] + 1 if not feet else feet[0][0]
        feet.append((lowest, data.geom_xpos[lowest]))
    np.testing.assert_allclose(feet[0][1], feet[1][1], atol=0.03 * robot.height)
    low, high = np.array([joint.limits for joint in robot.joints]).T
    assert rest[2] < 0.7 * robot.height and (low < rest[7:]).all() and (rest[7:] < high).all()


def test_onnx_runtime_keeps_no_telemetry(bundle, tmp_path):
    """The hook refuses an import with telemetry on, so that even a failure sends nothing."""
    kept = {k: x for k, x in os.environ.items() if not k.startswith(("ORT_", "XDG_"))}
    environment = kept | {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    script = """import os, runpy, sys
def refuse(event, args):
    if event == "import" and args[0] == "onnxruntime":
        assert os.environ.get("ORT_DISABLE_TELEMETRY") == "1"
sys.addaudithook(refuse)
"""
    for ending in (
        "runpy.run_path(sys.argv.pop(1), run_name='__main__')",
        "import sf_brax.export, sf_brax.tools.bundle.writing; assert 'onnxruntime' in sys.modules",
    ):
        words = [sys.executable, "-c", script + ending, bundle / "run.py", "--seconds", "0.1"]
        subprocess.run(words, env=environment, check=True)
    assert not [x for x in tmp_path.rglob("*") if re.search("(?i)microsoft|onnx", x.name)]


def test_an_untouched_bundle_of_version_1_is_replaced(tmp_path):
    folder = Path(shutil.copytree(STORED, tmp_path / "bundle"))
    files = {"policy.json": hashlib.sha256((folder / "policy.json").read_bytes()).hexdigest()}
    (folder / ".files.json").write_text(json.dumps({"version": 1, "files": files}))
    with replacing(check_place(folder)) as new:
        (new / "a").write_text("")
    assert sorted(path.name for path in folder.iterdir()) == [".files.json", "a"]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_only_an_untouched_bundle_is_replaced_and_only_whole(bundle, tmp_path):
    folder = Path(shutil.copytree(bundle, tmp_path / "bundle"))
    shutil.rmtree(folder / "logs", ignore_errors=True)
    before = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt), replacing(folder) as new:
        (new / "policy.onnx").write_text("half")
        raise KeyboardInterrupt
    assert contents(tmp_path) == before
    for name in ("notes.txt", "run.py"):
        (folder / name).write_text("mine")
        with pytest.raises(UsageError, match=f"holds {name}, which sf_brax did not write"):
            check_place(folder)
        (folder / name).unlink()
    with replacing(check_place(folder)) as new:
        (new / "a").write_text("")
    assert sorted(path.name for path in tmp_path.rglob("*")) == [".files.json", "a", "bundle"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--experiment pup --bundle pup", "which sf_brax did not write"),
        ("--experiment pup --bundle pup/config.json", "must name a folder"),
        ("--experiment pup --bundle .", "would replace the working folder"),
        ("--experiment pup --bundle b --output a.onnx", "Leave out --output"),
        ("--experiment walker2d --bundle b", "has no such description"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(flags, message, pup, call, tmp_path):
    shutil.copytree(STORED.with_name("format_1"), tmp_path / "walker2d")
    before = sorted(tmp_path.rglob("*"))
    assert message in call(export, flags, 2) and sorted(tmp_path.rglob("*")) == before


def test_an_entry_that_run_py_builds_differently_fails_the_export(
    pup, call, tmp_path, tmp_path_factory, monkeypatch
):
    from sf_brax.tasks import sensing

    # The shared cache has the kernel of the true term, and must not get this one's.
    monkeypatch.setenv("SF_BRAX_CACHE", str(tmp_path_factory.mktemp("cache")))
    usual = sensing.MEASURED["angular_velocity"]
    twice = dataclasses.replace(usual, term=lambda m: 2 * m.angular_velocity)
    monkeypatch.setitem(sensing.MEASURED, "angular_velocity", twice)
    assert "'angular_velocity' is not the env's" in call(export, "--experiment pup --bundle b", 1)
    assert [path.name for path in tmp_path.iterdir()] == ["pup"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "env", ["Go1JoystickRoughTerrain", "G1JoystickFlatTerrain", "T1JoystickFlatTerrain"]
)
def test_playgrounds_joysticks_are_wired_as_their_code_has_it(env, call, tmp_path):
    pytest.importorskip("mujoco_playground")
    untrained(tmp_path, env)
    log = call(export, f"--env {env} --bundle b")
    assert "over 25 steps" in log and "observes linear_velocity" in log
    assert "Traceback" not in run_py(tmp_path / "b", "--seconds 1").stderr
    assert len(json.loads((tmp_path / "b/stress.json").read_text())["rows"]) == 22


def untrained(folder, env):
    """A run with fresh weights, for which no kernel is compiled."""
    import torch

    from sf_brax.envs.shape import EnvShape
    from sf_brax.nn.layout import Layout
    from sf_brax.nn.model import Model
    from sf_brax.runs import config_file
    from sf_brax.settings.resolve import resolve

    sizes = {"Go": (48, 12, 123), "G1": (103, 29, 216), "T1": (85, 23, 180)}[env[:2]]
    sizes = {"obs_size": sizes[0] + sizes[2], "action_size": sizes[1], "privileged_size": sizes[2]}
    config = resolve({"env": env, "train_dir": str(folder), "device": "cpu"})
    torch.manual_seed(0)
    model = Model(Layout.of(config.model, EnvShape(state_fields=(), **sizes)), torch.device("cpu"))
    (config.folder / "checkpoint_p0").mkdir(parents=True)
    config_file.write(config.folder, config_file.document(config, "", ["env"]))
    state = {"train_step": 0, "env_steps": 0, "model": model.named(), "optimizer": {}}
    torch.save(
        state | {"sf_brax": {"sizes": sizes}}, config.folder / "checkpoint_p0/checkpoint_0_0.pth"
    )


@pytest.mark.slow
def test_uploads_include_the_bundle(pup, call, hub, train_alone):
    call(
        enjoy,
        "--experiment pup --push_to_hub --hf_repository someone/a --video_frames 2 --hf_bundle",
    )
    flags = {"experiment": "pup", "hf_repository": "someone/b", "train_for_env_steps": 2.6e6}
    train_alone(small=False, hf_bundle=True, **flags).succeed()
    for name in ("someone/a", "someone/b"):
        files = hub.repositories[name].files
        assert {"bundle/run.py", "bundle/policy.c", "bundle/model.xml"} <= files.keys()
        assert b"(bundle)" in files["README.md"]


def test_the_tutorial_ends_with_a_robot_that_walks_in_plain_mujoco(tmp_path):
    text = (EXAMPLES.parent / "docs/tutorial.md").read_text()
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    for line in "".join(re.findall(r"```sh\n(.*?)```", text, re.S)).splitlines():
        if "--live" not in line:
            words = [sys.executable, *shlex.split(line)[1:]]
            done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
    linear, yaw = errors_in(done.stdout)
    assert linear < 0.1 and yaw < 0.2
