"""Shared fixtures. Nothing here needs Brax, so the tests in `device/` run from a GPU bundle."""

import functools
import gc
import os
import signal

import pytest

from benchmarks.harness import Command
from sf_brax.hardware.devices import use_gpu

# Small enough for an update in a few milliseconds.
SMALL = {
    "env": "walker2d",
    "device": "cpu",
    "seed": 1,
    "env_agents": 48,
    "rollout": 8,
    "num_epochs": 2,
    "num_batches_per_epoch": 2,
    "encoder_mlp_layers": "24,16",
    "precision": "fp32",
    "diagnostics": False,
}

PLAIN = SMALL | {"pipeline": "positional"}  # whose preset has one network, and plain Adam


def pytest_configure(config):
    # A shell starts its background jobs with Ctrl-C ignored, and their children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.set_threshold(50_000)  # each full collection walks through JAX, torch and their caches
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ.pop("HF_REPO", None)  # or every run of a test would upload to it
    os.environ.setdefault("SF_BRAX_CACHE", str(config.rootpath / ".kernel_cache"))


def pytest_collection_modifyitems(items):
    if not use_gpu("auto"):
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="there is no GPU"))


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def command():
    """Starts commands, and kills those that a failed test leaves running."""
    started = []

    def start(module, flags, environment=None):
        started.append(Command(module, flags, environment))
        return started[-1]

    yield start
    for running in started:
        running.kill()


@pytest.fixture
def train(command, tmp_path):
    """Starts a small training run in `tmp_path`. A flag set to None is left out."""

    def start(environment=None, small=True, **flags):
        usual = PLAIN if flags.get("env", "walker2d") == "walker2d" else SMALL
        flags = {**(usual if small else {}), "train_dir": tmp_path, **flags}
        typed = {name: value for name, value in flags.items() if value is not None}
        return command("sf_brax.train", typed, environment)

    return start


@pytest.fixture
def train_alone(train):
    """The same in one worker, where processes are not the subject. Each imports torch anew."""
    return functools.partial(train, serial_mode=True)


@pytest.fixture
def latest(tmp_path):
    """Loads an experiment's latest checkpoint."""
    import torch

    def load(experiment="walker2d"):
        paths = (tmp_path / experiment / "checkpoint_p0").glob("checkpoint_*.pth")
        return torch.load(max(paths), weights_only=True)

    return load


@pytest.fixture
def differences():
    """Lists the paths at which two nested checkpoints are not the same bit for bit."""
    from benchmarks import compare

    return compare.differences
