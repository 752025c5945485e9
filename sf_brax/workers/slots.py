"""The slots: shared memory on the CPU, CUDA IPC memory on a GPU.

A slot has one owner at a time, and weights travel in it, so nobody reads anything half written.
On a GPU an owner waits for its kernels to finish (`settle`) before it passes the slot on.
"""

import dataclasses
from dataclasses import dataclass
from types import SimpleNamespace

import torch
from torch import Tensor

from sf_brax.algorithms.trajectories import Table, Trajectories
from sf_brax.hardware.cuda import CudaError, Driver
from sf_brax.processes.shared_file import SharedFile
from sf_brax.workers.job import Job, byte_ranges, slot_table, slots_per_worker


@dataclass(frozen=True)
class Slot:
    memory: Tensor  # all of the below, as bytes
    trajectories: Trajectories
    params: Tensor
    transform: Tensor
    parameters: Tensor  # the env's
    env_state: Tensor
    rollouts: Tensor


def carve(table: Table, memory: Tensor) -> dict[str, Tensor]:
    ranges, _ = byte_ranges(table)
    return {
        name: memory[ranges[name]].view(getattr(torch, dtype)).view(shape)
        for name, (shape, dtype) in table.items()
    }


def zeroed(table: Table, device: torch.device) -> Tensor:
    return torch.zeros(byte_ranges(table)[1], dtype=torch.uint8, device=device)


def make_slot(table: Table, memory: Tensor) -> Slot:
    tensors = carve(table, memory)
    names = [field.name for field in dataclasses.fields(Trajectories)]
    return Slot(memory, Trajectories(*[tensors.pop(name) for name in names]), **tensors)


def settle(device: torch.device) -> None:
    """Return once everything queued on this device's current stream has finished."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).record_event().synchronize()


def _device_bytes(address: int, size: int) -> Tensor:
    """A tensor over memory on GPU 0 that torch does not own."""
    layout = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
    tensor = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=layout), device="cuda:0")
    if tensor.data_ptr() != address:
        raise CudaError("torch copied the shared GPU memory instead of wrapping it")
    return tensor


class Arena:
    """One process's view of all slots. The learner's process creates it, and the others attach."""

    def __init__(self, job: Job, file: SharedFile) -> None:
        self.table = slot_table(job.config, job.env.shape)
        self._file, self._on_gpu = file, job.on_gpu
        self._shape = job.config.placement.num_workers, slots_per_worker(job.config)
        self._size = self._shape[0] * self._shape[1] * byte_ranges(self.table)[1]
        self.slots: list[list[Slot]] = []  # by rollout worker

    def create(self) -> bytes:
        """Allocate, and return the handle that `attach` takes."""
        if not self._on_gpu:
            self._file.reserve(self._size)
            self.attach(b"")
            return b""
        address, handle = self._driver().allocate_shared(self._size)
        self._divide(_device_bytes(address, self._size).zero_())
        return handle

    def attach(self, handle: bytes) -> None:
        if self.slots:
            return
        if self._on_gpu:
            own = torch.cuda.current_device()
            address = self._driver().open_shared(handle)
            self._divide(_device_bytes(address, self._size))
            Driver().use_device(own)
        else:
            self._divide(torch.frombuffer(self._file.map(), dtype=torch.uint8))

    def _driver(self) -> Driver:
        driver = Driver()
        driver.use_device(0)
        return driver

    def _divide(self, memory: Tensor) -> None:
        blocks = memory.view(*self._shape, -1)
        self.slots = [[make_slot(self.table, block) for block in row] for row in blocks]
