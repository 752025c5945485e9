"""`inspect_run` on a run of the real Sample Factory."""

import subprocess
import sys

import pytest

from benchmarks.harness import scalars

pytest.importorskip("sample_factory")
SCRIPT = """
import gymnasium
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.train import run_rl

def pendulum(*args, **kwargs):
    return gymnasium.make("Pendulum-v1", max_episode_steps=10)

if __name__ == "__main__":
    register_env("pendulum", pendulum)
    run_rl(parse_full_cfg(parse_sf_args()[0]))
"""
FLAGS = """--env=pendulum --experiment=theirs --device=cpu --serial_mode=True --async_rl=False
--num_workers=1 --num_envs_per_worker=8 --worker_num_splits=1 --batch_size=256 --use_rnn=False
--encoder_mlp_layers 8 --stats_avg=5 --experiment_summaries_interval=1 --train_for_env_steps=8000
--decorrelate_experience_max_seconds=0 --save_best_after=0 --save_best_every_sec=1"""


def test_its_summaries_checkpoints_and_profile_are_read(tmp_path, report):
    (tmp_path / "theirs.py").write_text(SCRIPT)
    command = [sys.executable, "theirs.py", *FLAGS.split()]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=120)
    run = tmp_path / "train_dir" / "theirs"
    found, expected = report(run, "--all-tags"), scalars(run)
    assert found["trainer"] == "Sample Factory" and "train/lr" in expected
    read = {tag: (row["n"], *row["end"].values()) for tag, row in found["tags"].items()}
    assert read == {tag: (len(points), *points[-1][::-1]) for tag, points in expected.items()}
    assert found["checkpoints"]["count"] == len([*run.glob("checkpoint_p0/*.pth")])
    assert found["checkpoints"]["latest"]["step"] > 8000
    assert "limits FPS: the learner trains" in found["findings"][-1]["text"]
