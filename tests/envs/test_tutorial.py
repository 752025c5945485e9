"""The tutorial in docs/own_envs.md, run as it is written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.harness import scalars

ROOT = Path(__file__).parents[2]


def block(language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs/own_envs.md").read_text(), re.S)[1]


def test_the_code_shown_is_the_examples():
    assert block("python") in (ROOT / "examples/inchworm.py").read_text()


def test_the_curriculum_shown_is_the_examples():
    shown = re.findall(r"```python\n(.*?)```", (ROOT / "docs/parameters.md").read_text(), re.S)
    assert shown and all(code in (ROOT / "examples/racer.py").read_text() for code in shown)


@pytest.mark.slow
def test_the_racer_climbs_its_levels(train, tmp_path):
    train(small=False, env=f"{ROOT}/examples/racer.py:Racer", seed=1, device="cpu").succeed()
    levels = [level for _, level in scalars(tmp_path / "Racer")["curriculum/level"]]
    assert levels[0] < 1.5 and levels[-1] > 4


@pytest.mark.slow
def test_its_commands_give_a_video_of_a_robot_that_crawls(tmp_path):
    av = pytest.importorskip("av")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": tmp_path, "env": os.environ | {"PATH": path}, "capture_output": True}
    result = subprocess.run(["sh", "-ec", block("sh")], text=True, **options)
    log, run = result.stdout + result.stderr, tmp_path / "train_dir" / "Inchworm"
    assert result.returncode == 0 and "Engine: fused" in log, log
    assert float(re.search(r"Avg episode reward: (\S+), avg true", log)[1]) > 50
    with av.open(run / "replay.mp4") as video:
        frames = np.array([f.to_ndarray(format="rgb24")[::4, ::4] for f in video.decode(video=0)])
    is_worm = frames[..., 1] > frames[..., 2] + 40.0
    assert len(frames) > 30 and is_worm.sum((1, 2)).min() > 50  # in view all the way
    assert (run / "policy.onnx").exists() and (tmp_path / "inchworm.html").exists()
