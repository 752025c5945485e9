"""The ranks' learners talk through `torch.distributed`: gloo on the CPU, NCCL between GPUs."""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import psutil
import torch
from torch import Tensor, distributed

from sf_brax.errors import RankLost, UsageError
from sf_brax.hardware.system import starting_patient_threads
from sf_brax.nn.ranks import Ranks
from sf_brax.workers.job import RankGroup

_TIMEOUT = timedelta(days=1)  # the supervisors notice a lost rank, and end this process
_BEAT_SECONDS = 0.05


def _interface_towards(address: str, port: int) -> str | None:
    """Find the route's interface. gloo's choice follows the host's name, often to the loopback."""
    with contextlib.suppress(OSError):
        family, *_, target = socket.getaddrinfo(address, port, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(target)  # this only looks the route up
            own = probe.getsockname()[0]
        if own.startswith("127.") and address == socket.gethostname():
            return None  # the other ranks may know this name by another address
        for name, entries in psutil.net_if_addrs().items():
            if any(entry.address == own for entry in entries):
                return name
    return None


@contextlib.contextmanager
def _blaming_the_network() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RankLost(str(error).partition("\n")[0]) from None


def _wait(done: threading.Event, go_on: Callable[[], bool]) -> bool:
    while not done.wait(_BEAT_SECONDS):
        if not go_on():
            return False
    return True


def _check_devices(gpus: list[str]) -> None:
    """Refuse ranks whose devices clash. `gpus` has each one's GPU UUID, empty on the CPU."""
    if any(gpus) and not all(gpus):
        raise UsageError(
            f"Rank {gpus.index('')} runs on the CPU, and others on GPUs. Pass --device=gpu to "
            "hear why, or --device=cpu."
        )
    for index, gpu in enumerate(gpus):
        if gpu and gpu in gpus[:index]:
            raise UsageError(
                f"Ranks {gpus.index(gpu)} and {index} have the same GPU, and NCCL needs one for "
                "each rank. Start no more tasks on a machine than it has GPUs, leave "
                "--actor_worker_gpus at 0, or pass --device=cpu."
            )


class Collective(Ranks):
    def __init__(self, group: RankGroup, on_gpu: bool, beat: Callable[[], None]) -> None:
        rank, self.count = group.rank, group.rank.count
        self.seconds = 0.0  # spent in collectives, the wait for slower ranks included
        self.bytes = 0  # of the tensors that went into them
        self.meetings = 0
        if interface := _interface_towards(rank.address, rank.port):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        gpu = str(torch.cuda.get_device_properties(0).uuid) if on_gpu else ""
        # gloo's socket thread spins on a lock. On a busy core it would often preempt that
        # lock's holder, and spin for a whole time slice.
        with _blaming_the_network(), starting_patient_threads():
            connection = distributed.TCPStore(rank.address, rank.port, timeout=_TIMEOUT)
            store = distributed.PrefixStore(group.prefix, connection)
            store.set(f"gpu{rank.index}", gpu)
            store.add("arrived", 1)
            while store.add("arrived", 0) < rank.count:
                beat()  # a rank that never comes is for its own supervisor to report
                time.sleep(_BEAT_SECONDS)
            _check_devices([store.get(f"gpu{k}").decode() for k in range(rank.count)])
            distributed.init_process_group(
                "cpu:gloo,cuda:nccl" if on_gpu else "gloo",
                store=store,
                rank=rank.index,
                world_size=rank.count,
                timeout=_TIMEOUT,
            )

    def meet(self, go_on: Callable[[], bool]) -> bool:
        """Wait, on gloo, for every rank to have its batch, for as long as `go_on()`."""
        started, done = time.perf_counter(), threading.Event()
        with _blaming_the_network():
            future = distributed.all_reduce(torch.zeros(1), async_op=True).get_future()
            future.add_done_callback(lambda _: done.set())
            if met := _wait(done, go_on):
                future.wait()
        self.seconds += time.perf_counter() - started
        self.meetings += 1
        return met

    def _as_one(self, tensors: tuple[Tensor, ...], collective: Callable[[Tensor], Any]) -> None:
        """Send the tensors together, since a message costs more than its bytes."""
        started = time.perf_counter()
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
        with _blaming_the_network():
            collective(flat)
        parts = flat.split_with_sizes([tensor.numel() for tensor in tensors])
        for tensor, part in zip(tensors, parts, strict=True):
            tensor.copy_(part.view(tensor.shape))
        self.seconds += time.perf_counter() - started
        self.bytes += flat.nbytes

    def add_up(self, *tensors: Tensor) -> None:
        self._as_one(tensors, distributed.all_reduce)

    def follow_first(self, *tensors: Tensor) -> None:
        self._as_one(tensors, lambda flat: distributed.broadcast(flat, 0))
