"""A user's JAX env: how it steps, when its kernel is renewed, and what is said of its faults."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import mujoco
import numpy as np
import pytest
import torch

import sf_brax
from sf_brax.envs import watched_files as files
from sf_brax.envs.spec import EnvSpec
from sf_brax.settings.resolve import resolve
from sf_brax.settings.saved import SavedConfig
from tests.envs import toys
from tests.envs.test_make_env import start_keys

TOYS = toys.__file__
TETRAHEDRON = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
PROJECT = {
    "robots/__init__.py": "",
    "robots/gains.py": "GAIN = 1.0\n",
    "robots/arm.py": """
import mujoco, jax.numpy as jnp
from robots.gains import GAIN
from tests.envs.toys import Homing

MASS = mujoco.MjModel.from_xml_path("models/scene.xml").body_mass[1]

class Arm(Homing):
    def step(self, state, action):
        with open("bonus.txt") as file:
            return state._replace(reward=jnp.float32(GAIN * MASS + float(file.read())))
""",
    "bonus.txt": "0",
    "models/scene.xml": """<mujoco><!-- my robot -- v2 -->
<compiler meshdir="meshes"/><include file="a/arm.xml"/></mujoco>""",
    "models/a/arm.xml": """<mujoco><asset><mesh name="m" file="arm.obj"/></asset>
<worldbody><body><joint/><geom type="mesh" mesh="m" density="6"/></body></worldbody></mujoco>""",
    "models/meshes/arm.obj": TETRAHEDRON,
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A user's working folder, in which Arm's reward is 1."""
    for name, text in PROJECT.items():
        (path := tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # it goes by whole seconds
    yield tmp_path / "project"
    for name in [name for name in sys.modules if name.startswith("robots")]:
        del sys.modules[name]


def edit(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


@pytest.mark.parametrize("engine", ["fused", "xla"])
def test_an_env_without_physics_steps_as_its_own_code_does(engine):
    env = sf_brax.make_env(f"{TOYS}:Homing", 5, engine=engine, device="cpu", speed=0.05)
    theirs, actions = toys.Homing(0.05), np.linspace(-2, 2, 10, dtype="f4").reshape(5, 2)
    state = jax.vmap(theirs.reset)(start_keys(3, 5, 0))
    np.testing.assert_allclose(env.reset(seed=3)[0], state.obs, atol=1e-6)
    for _ in range(3):
        state, (obs, reward, *_) = jax.vmap(theirs.step)(state, actions), env.step(actions)
        np.testing.assert_allclose(obs, state.obs, atol=1e-6)
        np.testing.assert_allclose(reward, state.reward, atol=1e-6)
    assert env.engine == engine


def test_the_kernel_follows_code_imports_data_includes_and_meshes(project, caplog, monkeypatch):
    monkeypatch.setenv("SF_BRAX_CACHE", str(project.parent / "cache"))

    def reward_and_compiled():
        caplog.clear()
        env = sf_brax.make_env("robots.arm:Arm", 1, engine="fused", device="cpu")
        env.reset(seed=0)
        return round(env.step(torch.zeros(1, 2))[1].item(), 4), "Compiling" in caplog.text

    assert reward_and_compiled() == (1, True)
    Path("notes.py").write_text("# no part of the env")
    assert reward_and_compiled() == (1, False)
    for reward, *change in [
        (2, "robots/gains.py", "1.0", "2.0"),
        (4, "models/a/arm.xml", '"6"', '"12"'),
        (12, "models/meshes/arm.obj", "v 0 0 1", "v 0 0 3"),
        (13, "bonus.txt", "0", "1"),
        (11, "robots/arm.py", "MASS +", "MASS -"),
    ]:
        edit(*change)
        assert reward_and_compiled() == (reward, True)
    edit("robots/arm.py", "MASS -", "MASS +")
    assert reward_and_compiled() == (13, False)
    code = "import sf_brax, sys; sf_brax.make_env('robots.arm:Arm', 1, device='cpu')"
    code += "; print({'jax', 'mujoco', 'robots'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def built_in_code():
    spec = mujoco.MjSpec()
    spec.add_mesh(name="arm", file="models/meshes/arm.obj")
    return spec.compile()


@pytest.mark.parametrize(
    "load",
    [
        lambda: mujoco.MjSpec.from_file(filename="models/scene.xml").compile(),
        lambda: mujoco.MjModel.from_xml_string(
            '<mujoco><asset><mesh file="models/meshes/arm.obj"/></asset></mujoco>'
        ),
        built_in_code,
    ],
)
def test_each_way_to_load_a_model_is_seen_and_so_is_an_edit_meanwhile(project, load):
    stock = vars(mujoco.MjSpec)["from_file"]
    with files.watching(spec := EnvSpec("robots.arm:Arm", "own")) as watch:
        load()
    assert str(project / "models/meshes/arm.obj") in watch.files and not watch.edited
    assert vars(mujoco.MjSpec)["from_file"] is stock
    with files.watching(spec) as watch:
        load()
        subprocess.run(["sh", "-c", "sleep 0.02; echo >> models/meshes/arm.obj"], check=True)
    assert watch.edited


def test_a_run_goes_on_from_another_folder(project, train_alone, monkeypatch, tmp_path):
    shutil.copy(TOYS, "toys.py")
    edit("robots/arm.py", "tests.envs.toys", "toys")
    flags = {"serial_mode": True, "episode_length": 4}
    first = train_alone(env="robots.arm:Arm", train_for_env_steps=0, **flags).succeed()
    assert "Engine: fused" in first.log
    monkeypatch.chdir(tmp_path)
    second = train_alone(env=None, experiment="Arm", train_for_env_steps=1000).succeed()
    assert "Loading state" in second.log and "Compiling" not in second.log
    assert "new episodes" not in second.log and "[(0, '4.000')]" in second.log
    assert json.loads((tmp_path / "Arm/config.json").read_text())["env_folder"] == str(project)
    kept = {path.name[13:] for path in (tmp_path / "Arm/env_code").iterdir()}
    assert {"arm.py", "gains.py", "toys.py", "scene.xml", "arm.xml", "arm.obj"} <= kept
    assert "env has changed" not in second.log


def test_a_run_may_follow_its_file_but_not_change_to_another(tmp_path):
    (old := tmp_path / "old.py").touch()
    saved = SavedConfig({"env": f"{old}:Homing"}, frozenset())
    with pytest.raises(sf_brax.UsageError, match="was trained with"):
        resolve({"env": f"{TOYS}:Homing"}, saved)
    old.unlink()
    config = resolve({"env": f"{TOYS}:Homing"}, saved)
    assert (config.env.env, config.run.experiment) == (f"{TOYS}:Homing", "Homing")


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("cheetahrun", {}, "Did you mean CheetahRun"),
        ("robot.py", {}, "robot.py:Class"),
        ("robots/arm:Arm", {}, "must look like"),
        ("no_such_package.arm:Arm", {}, "no module no_such_package.*PYTHONPATH"),
        (f"{TOYS[:-4]}.py:Homing", {}, "does not exist. Did you mean toys.py"),
        (":Homming", {}, "Did you mean Homing"),
        (":jnp", {}, "a class or a function"),
        ("tests.envs.gym_toys:Echo", {}, "pass --env gymnasium:tests.envs.gym_toys:Echo-v0"),
        ("pathlib:Path", {}, r"no method reset\(\)"),
        (":Homing", {"sped": 1}, "Did you mean speed"),
        (":Homing", {"pipeline": "spring"}, "takes no argument 'backend'"),
        (":Stubborn", {"pipeline": "mjx"}, "runs on 'spring'"),
        (":Needy", {}, "needs the argument 'path'"),
        (":Needy", {"path": "absent.xml"}, r"FileNotFoundError.*toys.py, line \d+"),
        (":Passive", {}, "<actuator>"),
        (":Pair", {}, "must return a brax.envs.State"),
        (":Matrix", {}, r"one flat array of numbers, not of shape \(2, 2\)"),
        (":Raises", {}, r"step\(\) failed with KeyError: 'torso' \(.*toys.py, line \d+"),
        (":Branches", {}, r"toys.py, line \d+.*jnp.where"),
        (":UsesNumpy", {"engine": "xla"}, r"toys.py, line \d+.*jax.numpy"),
        (":ManyRewards", {}, r"reward must be one number, not of shape \(2,\)"),
        (":Grows", {}, r"state.obs is of shape \(2,\) after reset\(\), and of shape \(4,\)"),
        (":Explodes", {}, "blows up"),
    ],
)
def test_faults_are_explained(name, arguments, message):
    with pytest.raises(sf_brax.UsageError, match=message):
        sf_brax.make_env(TOYS + name if name[0] == ":" else name, 2, device="cpu", **arguments)


@pytest.mark.slow
def test_training_explains_a_fault_and_writes_nothing(train, tmp_path):
    run = train(env=f"{TOYS}:Branches")
    assert run.wait() == 2 and "jnp.where" in run.log and "Traceback" not in run.log
    assert not list(tmp_path.iterdir())


def test_things_that_only_pose_as_modules_are_passed_over(monkeypatch):
    class Impostor:  # as the libraries of cffi are
        __slots__ = ()
        __class__ = type(pytest)

    nameless = type(pytest)("nameless")
    nameless.__file__ = 3
    monkeypatch.setitem(sys.modules, "impostor", Impostor())
    monkeypatch.setitem(sys.modules, "nameless", nameless)
    assert sf_brax.make_env(TOYS + ":Homing", 2, engine="xla", device="cpu").num_envs == 2
