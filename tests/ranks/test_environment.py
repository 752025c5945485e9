"""Reading a task's rank from what its launcher exports."""

import pytest

from sf_brax.config.rank import find_rank, first_host
from sf_brax.errors import UsageError

SRUN = {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_NODELIST": "gpu[03-04]"}
TORCHRUN = {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "a", "MASTER_PORT": "29500"}


@pytest.mark.parametrize(
    ("node_list", "host"),
    [
        ("n1", "n1"),
        ("n7,n9", "n7"),
        ("gpu[03-05,09],cpu1", "gpu03"),
        ("r[1,3]n[08-12].ib,x", "r1n08.ib"),
    ],
)
def test_the_first_host(node_list, host):
    assert first_host(node_list) == host


def test_who_is_alone():
    assert find_rank({}) is None
    assert find_rank({"SLURM_NTASKS": "8", "SLURM_PROCID": "0"}) is None  # a batch script
    assert find_rank(SRUN | TORCHRUN | {"WORLD_SIZE": "1"}) is None


def test_srun_needs_no_address_and_each_step_has_its_own_port():
    first, second = (find_rank(SRUN | {"SLURM_STEP_ID": step}) for step in "01")
    assert (first.index, first.count, first.address) == (1, 4, "gpu03")
    assert first.port != second.port


def test_ranks_share_the_cores():
    assert find_rank(TORCHRUN | {"LOCAL_WORLD_SIZE": "4"}).cores(16) == 4
    assert find_rank(SRUN | {"SLURM_CPUS_PER_TASK": "6"}).cores(64) == 6
    assert find_rank(SRUN | {"SLURM_CPUS_PER_TASK": "6"}).cores(2) == 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"RANK": "two"}, "RANK must be a whole number"),
        ({"RANK": "2"}, "rank 2 of 2"),
        ({"WORLD_SIZE": "1000"}, "the limit is 256"),
        ({"MASTER_PORT": ""}, "MASTER_PORT must be"),
        ({"MASTER_PORT": "70000"}, "is no address"),
    ],
)
def test_a_bad_variable_is_named(change, cause):
    with pytest.raises(UsageError, match=cause):
        find_rank(TORCHRUN | change)
