"""Where JAX computes, and how precisely. A second CPU device stands in for its default GPU."""

import os
import subprocess
import sys

import jax
import pytest

from sf_brax.envs.engines import jax_device
from sf_brax.errors import UsageError

PROGRAM = """
import sys, jax, sf_brax
from sf_brax.envs.engines import fuse, xla, xla_options

def watched(function, *examples):
    lowered = xla_options.lower(function, *examples)
    products = [line for line in lowered.as_text().splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)
    print(*{device.id for example in examples for device in example.devices()}, file=sys.__stdout__)
    return lowered

fuse.lower = xla.lower = watched
jax.config.update("jax_default_device", jax.devices()[1])
for engine in ("fused", "xla"):
    env = sf_brax.make_env("tests.cuda.turning:Turning", 2, None, engine, "cpu")
    env.reset(seed=0)
assert jax.config.jax_default_matmul_precision is None
assert jax.numpy.zeros(1).device.id == 1
"""


def test_make_env_records_on_the_cpu_in_full_precision_and_leaves_jax_as_it_was(tmp_path):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    environment["SF_BRAX_CACHE"] = str(tmp_path)
    result = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.split() == ["0", "0"]


def test_a_precision_that_the_user_chose_is_kept():
    with jax.default_matmul_precision("high"), jax_device.physics_on(jax_device.cpu()):
        assert jax.config.jax_default_matmul_precision == "high"


def test_a_jax_without_the_cpu_is_explained():
    usual = jax.config.jax_platforms
    jax.config.update("jax_platforms", "cuda")
    try:
        with pytest.raises(UsageError, match="Set it to cuda,cpu"):
            jax_device.cpu()
    finally:
        jax.config.update("jax_platforms", usual)
