"""Training and playing from Python, in scripts and in a real notebook."""

import json
import multiprocessing
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import sf_brax
from sf_brax.train import run
from tests.conftest import PLAIN
from tests.python.snippets import snippet

ROOT = Path(__file__).parents[2]


@pytest.fixture
def config(tmp_path):
    return {**PLAIN, "train_dir": tmp_path, "experiment_summaries_interval": 0.05}


def script(folder, text):
    (folder / "script.py").write_text(text)
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "script.py"]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_the_manuals_script_learns_without_a_main_guard(tmp_path):
    done = script(tmp_path, 'print("began")\n' + snippet(0))
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("began") == 1
    assert int(re.search(r"Falls: (\d+)", done.stdout)[1]) < 16  # untrained, it is over a hundred
    assert "Collected" not in done.stderr
    assert "Collected" in (tmp_path / "train_dir/inverted_pendulum/sf_log.txt").read_text()


def test_a_notebook_trains_and_is_told_where_its_classes_must_be(tmp_path, config, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    cells = [
        f"from sf_brax.train import run\nconfig = {config | {'train_dir': str(tmp_path)}!r}",
        "run(config, lambda progress: progress.stop()).load_policy()([0.0] * 17).shape",
        "def mine(batch): ...\nrun({**config, 'extra_loss': mine})",
    ]
    book = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    nbclient.NotebookClient(book, allow_errors=True).execute(cwd=tmp_path)
    assert book.cells[1].outputs[-1].data["text/plain"] == "(6,)"
    assert "%%writefile" in book.cells[2].outputs[-1].evalue


def test_a_callback_stops_the_run_and_a_second_call_resumes_it(config, latest, tmp_path):
    seen = []

    def watch(progress):
        seen.append(progress)
        if len(seen) % 3 == 0:
            progress.stop()

    first = run(config | {"encoder_mlp_layers": np.array([24, 16])}, watch)
    assert (len(seen), first.stopped, first.folder) == (3, True, tmp_path / "walker2d")
    assert first.env_steps == latest()["env_steps"] >= seen[-1].env_steps > seen[0].env_steps
    assert seen[-1].summaries["train/env_steps"] == seen[-1].env_steps
    second = run(config | {"train_for_env_steps": first.env_steps + 1})
    assert not second.stopped and second.env_steps > first.env_steps
    assert "--rollout=8" in json.loads((first.folder / "config.json").read_text())["command_line"]

    weights, obs = latest()["model"], np.random.default_rng(0).normal(size=(5, 17))
    prefix = "obs_normalizer.running_mean_std.running_mean_std.obs.running_"
    x = (obs - weights[prefix + "mean"].numpy()) / np.sqrt(weights[prefix + "var"].numpy() + 1e-5)
    x = x.clip(-5, 5)
    layers = [f"encoder.encoders.obs.mlp_head.{k}" for k in (0, 2)]
    for name in [*layers, "action_parameterization.distribution_linear"]:
        x = x @ weights[f"{name}.weight"].numpy().T + weights[f"{name}.bias"].numpy()
        x = np.where(x > 0, x, np.expm1(x)) if name in layers else x
    policy = sf_brax.load_policy(first.folder)
    np.testing.assert_allclose(policy(obs), x, atol=1e-5)
    np.testing.assert_allclose(policy(obs[2].tolist()), x[2], atol=1e-5)
    torch.testing.assert_close(policy(torch.tensor(obs)), torch.tensor(x).float())
    with pytest.raises(sf_brax.UsageError, match=r"\[batch, 17\]"):
        policy(obs.T)


def test_a_recurrent_policy_remembers_until_its_row_is_reset(config):
    result = run(config | {"use_rnn": True, "rnn_size": 8, "train_for_env_steps": 0})
    policy, obs = result.load_policy(), np.ones((2, 17))
    fresh = policy(obs)
    policy.reset([True, False])
    again = policy(obs)
    np.testing.assert_array_equal(again[0], fresh[0])
    assert not np.allclose(again[1], fresh[1])
    with pytest.raises(sf_brax.UsageError, match="reset"):
        policy(obs[:1])


@pytest.mark.parametrize(
    ("callback", "raised"),
    [
        (lambda progress: 1 / 0, ZeroDivisionError),
        (lambda progress: os.kill(os.getpid(), signal.SIGINT), KeyboardInterrupt),
    ],
)
def test_an_interruption_is_raised_after_the_save(config, latest, callback, raised):
    once = [callback]
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # `&` makes it ignored
    try:
        with pytest.raises(raised):
            run(config, lambda progress: once and once.pop()(progress))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert latest()["env_steps"] > 0


def test_a_failed_run_raises_its_cause(config):
    def kill(progress):
        for child in multiprocessing.active_children():
            child.kill()

    with pytest.raises(sf_brax.TrainingError, match="SIGKILL"):
        run(config | {"max_restarts": 0}, kill)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"learning_rat": 1}, "Did you mean learning_rate"),
        ({"gamma": 2}, "at most 1"),
        ({"gamma": object()}, "plain value"),
        ({"extra_loss": lambda batch: 0}, "top level"),
        ({"optimizer": "lamb"}, "not supported"),
    ],
)
def test_bad_settings_are_refused_before_the_disk_is_touched(config, tmp_path, change, message):
    with pytest.raises(sf_brax.UsageError, match=message):
        run(config | change)
    assert not list(tmp_path.iterdir())


def test_a_script_that_is_imported_for_its_classes_needs_a_guard(tmp_path):
    lines = ["from sf_brax.train import run", "class Robot: ...", "run({'env': Robot})"]
    done = script(tmp_path, "\n".join(lines))
    assert done.returncode == 1 and 'under `if __name__ == "__main__":`' in done.stderr
