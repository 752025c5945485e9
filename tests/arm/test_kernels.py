"""The compiler's own tests, with each kernel run as NEON code under qemu."""

import pytest

from benchmarks.gpu_envs import spec_of
from sf_brax.envs.engines import fused
from sf_brax.envs.prepare import prepare
from tests.kernel import compare, test_against_jax
from tests.learning.batches import CPU

pytestmark = pytest.mark.arm

test_primitives = test_against_jax.test_primitives
test_elementary_functions = test_against_jax.test_elementary_functions
test_nans = test_against_jax.test_functions_of_two_numbers_pass_a_nan_on
test_clipping_keeps_a_nan = test_against_jax.test_clipping_keeps_a_nan
test_denormals = test_against_jax.test_denormals_are_flushed_inside_a_kernel_alone


@pytest.fixture(autouse=True)
def on_arm(arm, monkeypatch):
    assert arm.target.is_arm and arm.target.describe() == "NEON, 4 lanes"
    monkeypatch.setattr(compare, "host_cpu", lambda: arm.target)
    for module in (compare, fused):
        monkeypatch.setattr(module, "load", arm.load)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_random_programs(seed, monkeypatch):
    test_against_jax.test_random_programs(seed, monkeypatch)


@pytest.mark.parametrize(
    "env", ["walker2d", pytest.param("Go1JoystickFlatTerrain", marks=pytest.mark.slow)]
)
def test_an_envs_kernel_passes_the_check_that_every_start_makes(arm, env):
    entry = prepare(spec_of(env), "fused", arm.target).kernel
    errors = fused.step_errors(fused.checked_kernel(entry, CPU), entry)
    assert 0 < errors.median() < 1e-3
