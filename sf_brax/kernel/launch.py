"""This module loads compiled kernels and runs them on torch's tensors."""

import ctypes
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sf_brax.hardware.cuda import CudaError, Driver
from sf_brax.hardware.system import load_library
from sf_brax.kernel.binary import Binary
from sf_brax.kernel.native import NativeCall, load_code

Launch = Callable[[], None]


class Kernel:
    def __init__(self, binary: Binary, device: torch.device) -> None:
        self.binary, self.device = binary, device

    def bind(self, *tensors: Tensor) -> Launch:
        """Return a call that runs the kernel on these tensors, one for each buffer, in order."""
        lanes = set()
        for buffer, tensor in zip(self.binary.buffers, tensors, strict=True):
            fits = tensor.shape[0] == buffer.rows and tensor.ndim == (1 if buffer.uniform else 2)
            dense = tensor.stride(-1) == 1 or tensor.shape[-1] == 1 or not buffer.rows
            typed = tensor.dtype == getattr(torch, buffer.dtype)
            if not (fits and dense and typed and tensor.device == self.device):
                found = f"{tensor.dtype}{list(tensor.shape)} on {tensor.device}"
                raise ValueError(f"{found}, with strides {tensor.stride()}, cannot be {buffer}")
            if not buffer.uniform:
                lanes.add(tensor.shape[1])
        count = lanes.pop()
        if lanes or (self.binary.padded and count % self.binary.width):
            raise ValueError(f"buffers of {[t.shape for t in tensors]} do not fill the same lanes")
        return self._launcher(tensors, count)

    def _launcher(self, tensors: tuple[Tensor, ...], lanes: int) -> Launch:
        raise NotImplementedError


def _words(tensors: tuple[Tensor, ...], lanes: int) -> Any:
    """Pack each tensor's address and row stride, then the lanes. This keeps the tensors alive."""
    numbers = [*(n for tensor in tensors for n in (tensor.data_ptr(), tensor.stride(0))), lanes]
    words: Any = (ctypes.c_int64 * len(numbers))(*numbers)
    words.tensors = tensors
    return words


class CpuKernel(Kernel):
    """A CPU kernel runs in the calling thread, without the GIL."""

    def __init__(self, binary: Binary, device: torch.device) -> None:
        super().__init__(binary, device)
        self._owner: Any
        if binary.form == "library":
            self._owner = load_library(binary.code)
            self._address = ctypes.cast(self._owner.run, ctypes.c_void_p).value or 0
        else:
            self._owner, self._address = load_code(binary.code)

    def _launcher(self, tensors: tuple[Tensor, ...], lanes: int) -> Launch:
        words = _words(tensors, lanes)
        return NativeCall(self._address, (ctypes.addressof(words), 0, lanes), (self._owner, words))


class NoLocalMemory(CudaError):
    """The GPU has no room for what a kernel's threads keep outside their registers."""


class CudaKernel(Kernel):
    """A CUDA kernel queues work on torch's current stream, so a CUDA graph can capture it.

    It runs on its own GPU whichever is current, and leaves the current one as it is.
    """

    def __init__(self, binary: Binary, device: torch.device) -> None:
        super().__init__(binary, device)
        self._driver = driver = Driver()
        self._context = driver.context(device.index)
        with driver.inside(self._context):
            self._function = driver.load_function(binary.code, "run")
            usage = driver.function_usage(self._function)
            self.registers = usage["registers"]
            self.local_bytes = max(usage["local_bytes"], binary.scratch_bytes)  # of one thread
            self.reserved_bytes = self.local_bytes * driver.card(device.index).resident_threads
            if not driver.reserve_local(self.local_bytes):
                free = driver.free_bytes() / 1e9
                raise NoLocalMemory(f"{self.describe_memory()}, and {free:,.1f} GB is free")
        # A long kernel on few lanes is limited by latency: one warp a block spreads it widest.
        self.block_size = 32 if binary.operations > 2000 else 256

    def describe_memory(self) -> str:
        return (
            f"{self.local_bytes / 1024:,.1f} KB of local memory per thread, for which each "
            f"process reserves {self.reserved_bytes / 1e9:,.1f} GB of the GPU"
        )

    def _launcher(self, tensors: tuple[Tensor, ...], lanes: int) -> Launch:
        words, threads = _words(tensors, lanes), self.block_size

        def launch() -> None:
            stream = torch.cuda.current_stream(self.device).cuda_stream
            with self._driver.inside(self._context):
                self._driver.launch(self._function, -(-lanes // threads), threads, stream, words)

        return launch


def load(binary: Binary, device: torch.device) -> Kernel:
    return (CudaKernel if device.type == "cuda" else CpuKernel)(binary, device)
