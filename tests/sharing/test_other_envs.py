"""Playing, filming, exporting and sharing the envs that are not Brax's own."""

import base64
import contextlib
import json
import re
import shutil
import sys

import numpy as np
import pytest
import torch

import sf_brax
from benchmarks.harness import train
from sf_brax import enjoy, export
from sf_brax import train as trainer
from tests.conftest import SMALL
from tests.envs import gym_toys, toys
from tests.sharing.hub_server import Stored
from tests.sharing.test_enjoy import decoded

HOMING, ECHO = f"{toys.__file__}:Homing", f"gymnasium:{gym_toys.__file__}:Echo-v0"
BRIEFLY = "--max_num_episodes 2"


def trained(folder, env, **flags):
    flags = SMALL | {"serial_mode": True, "train_for_env_steps": 0} | flags
    train(**flags | {"env": env, "train_dir": folder}).succeed()


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    trained(folder, HOMING, episode_length=6)
    trained(folder, ECHO)
    return folder


@pytest.fixture
def runs(both, tmp_path):
    shutil.copytree(both, tmp_path, dirs_exist_ok=True)


def test_gymnasium_is_filmed_in_real_time_by_its_own_pictures(call, runs, tmp_path):
    log = call(enjoy, f"--experiment Echo-v0 {BRIEFLY} --save_video --fps 20 --html r.html")
    assert "Avg episode reward: 5.000" in log
    frames, rate, _ = decoded(tmp_path / "Echo-v0" / "replay.mp4")
    assert (frames.shape, rate) == ((10, 32, 40, 3), 20)
    np.testing.assert_allclose(frames.mean((1, 2, 3)), np.arange(10) // 2 * 40, atol=4)
    video = re.search(r'base64,(.*?)"', (tmp_path / "r.html").read_text())[1]
    (tmp_path / "inner.mp4").write_bytes(base64.b64decode(video))
    assert len(decoded(tmp_path / "inner.mp4")[0]) == 15
    flags = "--save_video --video_name a.gif --video_frames 33 --brax_render_res 80"
    call(enjoy, f"--experiment Echo-v0 {BRIEFLY.replace('2', '9')} {flags}")
    frames = decoded(tmp_path / "Echo-v0" / "a.gif")[0]
    assert frames.shape[1:] == (62, 80, 3) and len({frame.max() for frame in frames}) == 5


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--experiment Homing --save_video", "no MuJoCo model"),
        ("--experiment Homing --html r.html", "no MuJoCo model"),
        ("""--experiment Echo-v0 --save_video --env_kwargs '{"fault": "blind"}'""", "rgb_array"),
    ],
)
def test_having_nothing_to_draw_is_said_before_playing(call, runs, flags, cause):
    log = call(enjoy, flags, 2)
    assert "nothing to draw" in log and cause in log and "Avg episode" not in log


def test_an_export_gives_the_actions_that_the_env_takes(call, runs, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    (path,) = (tmp_path / "Echo-v0" / "checkpoint_p0").glob("checkpoint_*.pth")
    saved, means = torch.load(path, weights_only=True), [0.5, -7.0, -7.0]
    head = "action_parameterization.distribution_linear"
    saved["model"][f"{head}.weight"].zero_()
    saved["model"][f"{head}.bias"].copy_(torch.tensor(means))
    torch.save(saved, path)
    call(export, "--experiment Echo-v0 --output p.onnx")
    (actions,) = onnxruntime.InferenceSession("p.onnx").run(None, {"obs": np.ones((1, 4), "f4")})
    env = sf_brax.make_env("gymnasium:tests.envs.gym_toys:Echo-v0", 1, device="cpu")
    env.reset()
    assert actions.tolist() == env.step([means])[0][:, :3].tolist() == [[5, -7, 0]]


def test_a_run_is_shared_and_played_with_another_copy_of_its_code(call, runs, hub, tmp_path):
    pytest.importorskip("huggingface_hub")
    log = call(enjoy, f"--experiment Homing {BRIEFLY} --push_to_hub --hf_repository someone/toy")
    assert "The upload has no video" in log
    card = hub.repositories["someone/toy"].files["README.md"].decode()
    assert "--load_from_hub=someone/toy --env=toys.py:Homing" in card
    shutil.rmtree(tmp_path / "Homing")
    shutil.copy(toys.__file__, "mine.py")
    assert "Avg episode" in call(
        enjoy, f"--load_from_hub someone/toy --env mine.py:Homing {BRIEFLY}"
    )
    config = json.loads((tmp_path / "Homing" / "config.json").read_text())
    assert (config["env"], config["episode_length"]) == (f"{tmp_path}/mine.py:Homing", 6)


@pytest.mark.parametrize(
    ("name", "typed"),
    [
        ("marker:Homing", HOMING),
        ("{folder}/marker.py:Homing", HOMING),
        ("gymnasium:marker:Echo-v0", ECHO),
        ("gymnasium:marker.py:Echo-v0", ECHO),
    ],
    ids=["module", "file", "gymnasium-module", "gymnasium-file"],
)
def test_a_download_never_runs_the_code_that_it_names(
    call, both, hub, tmp_path, monkeypatch, name, typed
):
    pytest.importorskip("huggingface_hub")
    ran = tmp_path / "ran"
    (tmp_path / "marker.py").write_text(f"open({str(ran)!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    run, name = both / typed.rpartition(":")[2], name.format(folder=tmp_path)
    files = {str(p.relative_to(run)): p.read_bytes() for p in run.glob("checkpoint_p0/*.pth")}
    config = json.loads((run / "config.json").read_text()) | {"env": name, "env_folder": "/theirs"}
    hub.repositories["someone/toy"] = Stored(
        True, files | {"config.json": json.dumps(config).encode()}
    )
    for module in (enjoy, export, trainer):
        assert "name your copy with --env" in call(module, "--load_from_hub someone/toy", 2)
    assert not (tmp_path / "toy").exists()
    call(enjoy, f"--load_from_hub someone/toy --env {typed} --experiment toy {BRIEFLY}")
    call(enjoy, f"--experiment toy {BRIEFLY}")
    assert not re.search("marker|/theirs", (tmp_path / "toy" / "config.json").read_text())
    assert not ran.exists()
    with contextlib.suppress(sf_brax.UsageError):  # typed by the user, the same name does run it
        sf_brax.make_env(name, 1, device="cpu")
    sys.modules.pop("marker", None)
    assert ran.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "flags"),
    [
        ("CartpoleBalance", {"episode_length": 50, "use_rnn": True, "rnn_size": 8}),
        ("CheetahRun", {"episode_length": 50}),
        ("gymnasium:CartPole-v1", {"use_rnn": True, "rnn_size": 8}),
    ],
)
def test_a_video_shows_something_that_moves(call, tmp_path, env, flags):
    pytest.importorskip("pygame" if ":" in env else "mujoco_playground")
    trained(tmp_path, env, experiment="run", **flags)
    call(enjoy, "--experiment run --max_num_episodes 1 --save_video --html r.html")
    frames = decoded(tmp_path / "run" / "replay.mp4")[0].astype(int)
    assert len(frames) > 3 and (np.abs(frames[-1] - frames[0]) > 30).sum() > 100
    assert (tmp_path / "r.html").stat().st_size > 5000
