"""MJX's kernels with contacts: they match XLA, and they do not grow unnoticed."""

import pytest

from benchmarks.survey import preset_spec
from sf_brax import extras
from sf_brax.envs.spec import EnvSpec
from tests.envs.test_every_env import checked_entry

NEEDS_PLAYGROUND = pytest.mark.skipif(bool(extras.missing("playground")), reason="no Playground")


@pytest.mark.parametrize(
    ("spec", "budget"),
    [
        pytest.param(EnvSpec("walker2d", "mjx"), 7_500, id="walker2d"),
        pytest.param(
            preset_spec("Go1JoystickFlatTerrain"), 49_000, id="go1", marks=NEEDS_PLAYGROUND
        ),
    ],
)
def test_a_kernel_with_contacts_matches_xla_within_its_budget(spec, budget):
    entry = checked_entry(spec)
    assert 0.8 * budget < entry.binary.operations < budget  # a large gain lowers the budget
