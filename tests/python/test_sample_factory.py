"""The real Sample Factory on our envs."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import sf_brax
from sf_brax.runs import checkpoint_files
from tests.python.snippets import snippet

pytest.importorskip("sample_factory")
ENGINE = {"engine": "sample_factory", "precision": None, "diagnostics": None}
SERIAL = {"serial_mode": True, "async_rl": False}


def frames(run):
    return checkpoint_files.newest(run).contents.env_steps


def test_a_run_passes_between_the_engines_and_saves_on_a_signal(train, tmp_path):
    folder = tmp_path / "walker2d"
    running = train(**ENGINE, save_best_after=0, save_best_every_sec=1, stats_avg=2)
    running.wait_for("Saving new best policy")
    family = running.family()
    for process in family:  # as Slurm does
        process.send_signal(signal.SIGTERM)
    assert running.wait() == 128 + signal.SIGTERM
    assert not psutil.wait_procs(family[1:], timeout=10)[1]
    first = frames(folder)
    assert json.loads((folder / "config.json").read_text())["encoder_mlp_layers"] == [24, 16]

    again = train(**ENGINE, **SERIAL, train_for_env_steps=first + 1000).succeed()
    assert f"self.env_steps={first}" in again.log
    second = frames(folder)
    assert first + 1000 < second < first + 3000
    train(engine="sf_brax", train_for_env_steps=second + 1000).succeed()
    assert second + 1000 < frames(folder) < second + 3000
    assert sf_brax.load_policy(folder)([0.0] * 17).shape == (6,)


def test_what_sample_factory_lacks_is_refused_by_name(train, tmp_path):
    refused = train(**ENGINE, eval_every_steps=10, nonlinearity="swish")
    assert refused.wait() == 2
    assert "no --eval_every_steps, and no --nonlinearity=swish" in refused.log
    assert not list(tmp_path.iterdir())


def own_script(folder, *more):
    (folder / "script.py").write_text(snippet(1))
    flags = """--env=walker2d --env_agents=32 --device=cpu --serial_mode=True --async_rl=False
    --use_rnn=False --encoder_mlp_layers 16 --train_for_env_steps=3000 --experiment=own"""
    command = [sys.executable, "script.py", *flags.split(), *more]
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("batched", [True, False])
def test_the_manuals_script_trains_with_sample_factorys_own_flags(tmp_path, batched):
    done = own_script(tmp_path, f"--batched_sampling={batched}")
    assert done.returncode == 0, done.stderr
    assert frames(tmp_path / "train_dir" / "own") in range(3072, 6000, 32 * 32)
    assert sf_brax.load_policy(tmp_path / "train_dir" / "own")([0.0] * 17).shape == (6,)


def test_an_env_that_cannot_be_made_ends_the_script(tmp_path):
    done = own_script(tmp_path, "--env=swimmer", "--pipeline=spring")
    assert done.returncode == 1 and "made: swimmer has no pipeline 'spring'" in done.stderr


def test_every_flag_that_is_said_to_work_there_is_one_of_its_own():
    from sample_factory.cfg.arguments import default_cfg

    from sf_brax.config.env_settings import EnvSettings
    from sf_brax.config.option import options_of
    from sf_brax.config.settings import OPTIONS

    said = {name for name, option in OPTIONS.items() if option.in_sample_factory == "works"}
    handled_here = {"engine", "preset", "init_from", "distributed", "load_from_hub", "max_stddev"}
    assert said - {*vars(default_cfg()), *options_of(EnvSettings)} <= handled_here | {
        "run_id",
        "wandb_unique_id",
    }
