"""Every one of Brax's envs, on every pipeline."""

import pytest

from sf_brax.envs.registry import source_of
from sf_brax.envs.sources.brax.source import ENV_NAMES
from sf_brax.envs.spec import EnvSpec
from tests.envs.test_every_env import QUICK, check_every_target
from tests.sharing.test_drawing import check_carried_pose

OWN_PHYSICS = [
    EnvSpec(name, pipeline)
    for name in ENV_NAMES
    for pipeline in source_of(name).pipelines(name)
    if pipeline != "mjx"
]
ON_MJX = [EnvSpec(name, "mjx") for name in ("CheetahRun", "WalkerWalk", "hopper", "walker2d")]


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("spec", [x for x in OWN_PHYSICS + ON_MJX if x not in QUICK], ids=str)
def test_kernels_match_brax_and_assemble(spec, tmp_path):
    check_every_target(spec, tmp_path)


@pytest.mark.parametrize("spec", OWN_PHYSICS, ids=str)
def test_every_kernel_carries_the_pose(spec):
    check_carried_pose(spec)
