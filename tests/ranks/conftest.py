import pytest

from benchmarks.harness import free_port


@pytest.fixture
def ranks(train):
    """Starts a run's ranks as a launcher would, each with any flags of its own."""

    def start(count=2, launcher="torchrun", each=lambda rank: {}, **flags):
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
        names = {
            "torchrun": ("RANK", "WORLD_SIZE"),
            "srun": ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
        }[launcher]
        places = [dict(zip(names, (str(k), str(count)), strict=True)) for k in range(count)]
        flags = {"serial_mode": True, "num_threads": 1, **flags}
        return [train(shared | place, **flags | each(k)) for k, place in enumerate(places)]

    return start
