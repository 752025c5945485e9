"""The learner's tests and the installed package, in ARM's own Python, torch and LLVM."""

import os
import subprocess
import sys

import pytest

from benchmarks.gpu_envs import spec_of
from benchmarks.harness import as_flags
from sf_brax.envs.kernel_cache import kernel_key
from sf_brax.envs.prepare import prepare
from tests.arm.conftest import PYTHON, ROOT
from tests.conftest import PLAIN

pytestmark = [pytest.mark.arm, pytest.mark.slow, pytest.mark.timeout(1800)]


def on_arm(words, folder, **variables):
    environment = os.environ | {"PYTHONPATH": ""} | {k: str(x) for k, x in variables.items()}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run([PYTHON, "-m", *words], cwd=folder, env=environment, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_the_learners_kernels():
    files = [f"tests/learning/test_{name}.py" for name in ("products", "layers", "threads")]
    options = ["-q", "-p", "no:cacheprovider", "-k", "not registers and not avx512"]
    assert " passed" in on_arm(["pytest", *options, *files], ROOT)


def test_a_run_goes_from_x86_to_arm_and_back(arm, train, latest, tmp_path):
    """The env's kernel is compiled here, for there: JAX would take the emulator many minutes."""
    site, kernels, spec = tmp_path / "site", tmp_path / "kernels", spec_of("walker2d:positional")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site, ROOT]
    subprocess.run(pip, check=True)
    kernels.mkdir()
    entry = prepare(spec, "fused", arm.target).kernel
    (kernels / kernel_key(spec, arm.target).bundle_name()).write_bytes(entry.to_bytes())

    train(train_for_env_steps=20_000).succeed()
    before = latest()
    flags = PLAIN | {"train_dir": tmp_path, "train_for_env_steps": 30_000}
    flags |= {"heartbeat_reporting_interval": 300}
    log = on_arm(
        ["sf_brax.train", *as_flags(flags)], tmp_path, PYTHONPATH=site, SF_BRAX_BUNDLE=kernels
    )
    assert f"self.env_steps={before['env_steps']}" in log and "4 lanes" in log
    assert "fused gradient is off" not in log and "sgemm" not in log and "Restarting" not in log
    after = latest()
    assert after["env_steps"] >= 30_000 and all(x.isfinite().all() for x in after["model"].values())
    assert any((x != before["model"][name]).any() for name, x in after["model"].items())

    log = train(train_for_env_steps=40_000).succeed().log
    assert f"self.env_steps={after['env_steps']}" in log and latest()["env_steps"] >= 40_000
