"""These checks refuse a run whose processes or ranks cannot share this machine's GPUs."""

import collections
import os

from sf_brax.config.rank import Rank
from sf_brax.config.settings import PlacementSettings
from sf_brax.errors import UsageError
from sf_brax.hardware.cuda import Driver, Mode
from sf_brax.hardware.devices import gpu_count
from sf_brax.workers.topology import Topology


def check_ranks(rank: Rank) -> None:
    """A task that sees one GPU may have been given its own. The learners find that out later."""
    visible, count = os.environ.get("CUDA_VISIBLE_DEVICES"), gpu_count()
    if rank.local_count > count and (visible is None or count > 1):
        raise UsageError(
            f"This machine runs {rank.local_count} ranks, but has GPUs for {count}, and NCCL needs "
            f"one for each rank. Pass --nproc_per_node={count} to torchrun, or --device=cpu."
        )


def check_exclusive(placements: list[tuple[PlacementSettings, int]]) -> None:
    """`placements` has each policy's placement, and the index of its learner's GPU."""
    processes: collections.Counter[int] = collections.Counter()
    for placement, first in placements:
        topology, gpus = Topology(placement), placement.actor_worker_gpus
        for process in topology.processes():
            workers = range(placement.num_workers)
            hosted = [k for k in workers if topology.rollout(k) in process.components]
            # Every process opens the slots, which lie on the learner's GPU.
            processes.update({first, *(first + gpus[k % len(gpus)] for k in hosted)})
    driver = Driver()
    for index, count in processes.items():
        if count > 1 and driver.card(index).mode is Mode.EXCLUSIVE:
            policies = " with at most one policy for each GPU" if len(placements) > 1 else ""
            raise UsageError(
                f"GPU {index} is in exclusive mode, so it serves one process, and this run would "
                f"start {count} on it. Pass --serial_mode{policies}, or run under NVIDIA's MPS."
            )
