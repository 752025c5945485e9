"""MJX's kernels with contacts: they match MJX, and they do not grow unnoticed."""

import pytest
import torch

from benchmarks.survey import preset_spec
from sf_brax import extras
from sf_brax.envs.agent import Agent
from sf_brax.envs.engines.fuse import build_entries
from sf_brax.envs.engines.fused import checked_kernel, step_errors
from sf_brax.envs.shape import Outcome
from sf_brax.envs.spec import EnvSpec
from sf_brax.kernel.target import host_cpu

NEEDS_PLAYGROUND = pytest.mark.skipif(bool(extras.missing("playground")), reason="no Playground")


@pytest.mark.parametrize(
    ("spec", "budget"),
    [
        pytest.param(EnvSpec("walker2d", "mjx"), 16_500, id="walker2d"),
        pytest.param(
            preset_spec("Go1JoystickFlatTerrain"), 85_000, id="go1", marks=NEEDS_PLAYGROUND
        ),
    ],
)
def test_a_kernel_with_contacts_matches_mjx_within_its_budget(spec, budget):
    (entry,) = build_entries(Agent(spec), [host_cpu()])
    assert entry.arrays["outcome"][Outcome.TERMINATED : Outcome.DIVERGED].any(), "no reset is held"
    errors = step_errors(checked_kernel(entry, torch.device("cpu")), entry)
    assert errors.median() < 1e-3
    assert errors.quantile(0.9) < 2e-2
    assert 0.8 * budget < entry.binary.operations < budget  # a large gain lowers the budget
