"""The manual's examples of each seam run as it says: as programs, or in a copy of the package."""

import json
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

from benchmarks.harness import Command

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/extending.md").read_text()
EXAMPLE = re.compile(r"```python\n# (\S+\.py)(?:, after (.*))?\n((?s:.*?))```")
PROGRAM = re.compile(r"```python\n# (\w+\.py), (?!after ).*\n((?s:.*?))```")


def test_a_loop_of_your_own_trains_a_task_whose_term_keeps_state(tmp_path, monkeypatch):
    shutil.copy(ROOT / "examples/arm.xml", tmp_path)
    for name, code in PROGRAM.findall(MANUAL):
        (tmp_path / name).write_text(code)
    monkeypatch.chdir(tmp_path)
    checkpoint = runpy.run_path("loop.py")["checkpoint"]
    assert checkpoint["env_steps"] == 5 * 64 * 16 and checkpoint["train_step"] > 0
    assert not (tmp_path / "train_dir").exists()

    (sampler,) = checkpoint["sf_brax"]["samplers"]
    rows = [row for row, name in enumerate(sampler["fields"]) if "events.heat" in name]
    heat = sampler["state"][rows].numpy().view(np.float32)
    assert heat.shape == (3, 64) and np.isfinite(heat).all() and (heat > 0).mean() > 0.9


@pytest.fixture
def extended(tmp_path):
    """Runs a command of the extended package."""
    package = shutil.copytree(ROOT / "sf_brax", tmp_path / "sf_brax")
    for name, after, code in EXAMPLE.findall(MANUAL):
        if after:
            start, line, rest = (package / name).read_text().partition(f"{after}\n")
            assert line
            code = start + line + code + rest
        (package / name).parent.mkdir(exist_ok=True)
        (package / name).write_text(code)

    def run(module, flags):
        return Command(module, flags, {"PYTHONPATH": str(tmp_path)}, ["env", "-C", str(tmp_path)])

    return run


def test_a_package_or_file_and_a_line_add_an_algorithm_a_layer_and_an_env(extended, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    words = MANUAL.rpartition("python -m sf_brax.train")[2].replace("--", "").split()
    flags = dict(zip(words[::2], words[1::2], strict=True)) | {"seed": 0, "device": "cpu"}
    flags |= {"serial_mode": True, "async_rl": False, "diagnostics": False}
    extended("sf_brax.train", flags).succeed()
    folder = tmp_path / "train_dir/guess"
    config = json.loads((folder / "config.json").read_text())
    wanted = {"target_noise": 0.1, "updates_per_frame": 1 / 32, "episode_length": 10}
    assert wanted.items() <= config.items() and not config["with_soap"]

    resumed = extended("sf_brax.train", {"env": "guess", "train_for_env_steps": 25_000}).succeed()
    assert "Loaded the replay buffer's 20224 frames" in resumed.log
    extended("sf_brax.export", {"env": "guess"}).succeed()
    session = onnxruntime.InferenceSession(folder / "policy.onnx")
    shown = np.linspace(-0.9, 0.9, 19, dtype=np.float32)[:, None]
    assert np.abs(session.run(None, {"obs": shown})[0] - shown).max() < 0.2

    for other, message in [
        ({"algo": "TD3", "ppo_clip_ratio": 0.1}, "Only APPO has --ppo_clip_ratio, and TD3 does"),
        ({"algo": "TD3", "target_entropy": -1}, "Only SAC has --target_entropy, and TD3 does"),
        ({"algo": "SAC", "target_noise": 0.1}, "Only TD3 has --target_noise, and SAC does"),
        ({"algo": "TD3", "replay_size": 10}, "--replay_size (10) must be at least"),
        ({"algo": "SAC", "experiment": "guess"}, "trained with --algo=TD3"),
        ({"algo": "APPO", "init_from": "guess"}, "a policy of TD3's"),
        ({"teacher": "guess"}, "A teacher cannot have --algo=TD3"),
    ]:
        refused = extended("sf_brax.train", {"env": "guess", "experiment": "other"} | other)
        assert refused.wait() == 2 and message in refused.log
