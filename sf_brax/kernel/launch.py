"""This module loads compiled kernels and runs them on torch's tensors."""

import copy
import ctypes
import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sf_brax.hardware.cuda import CudaError, Driver
from sf_brax.hardware.system import load_library
from sf_brax.kernel.assembly import card_key, linked_module
from sf_brax.kernel.binary import Binary
from sf_brax.kernel.cache import Key
from sf_brax.kernel.forms import FORMS, PLAIN, Form
from sf_brax.kernel.native import NativeCall, load_code

log = logging.getLogger(__name__)
Launch = Callable[[], None]
_LONG = 2000  # operations. A shorter kernel is assembled in a moment
_SHORT_BLOCK = 256


class Kernel:
    def __init__(self, binary: Binary, device: torch.device) -> None:
        self.binary, self.device = binary, device

    def bind(self, *tensors: Tensor) -> Launch:
        """Return a call that runs the kernel on these tensors, one for each buffer, in order."""
        lanes = set()
        for buffer, tensor in zip(self.binary.buffers, tensors, strict=True):
            has_tables = buffer.uniform and tensor.shape[0] > buffer.rows
            fits = (has_tables or tensor.shape[0] == buffer.rows) and tensor.ndim == (
                1 if buffer.uniform else 2
            )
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

    It runs on its own GPU whichever is current, and leaves the current one as it is. Unless it is
    `linked`, the driver assembles it whole, and it has only the plain form.
    """

    def __init__(self, binary: Binary, device: torch.device, linked: bool = False) -> None:
        super().__init__(binary, device)
        self.linked, self._driver = linked, Driver()
        self._context = self._driver.context(device.index)
        self._card = self._driver.card(device.index)
        self._modules: dict[str, int] = {}  # by the space of their scratch, for all its forms
        self._take(PLAIN)

    def _module(self, form: Form) -> int:
        if not self.linked:
            return self._driver.load_module(self.binary.code)
        if form.space not in self._modules:
            module = linked_module(self._driver, self.device.index, self.binary, form.space)
            self._modules[form.space] = module
        return self._modules[form.space]

    def _take(self, form: Form) -> None:
        driver, self.form = self._driver, form
        with driver.inside(self._context):
            self._function = driver.function(self._module(form), form.entry)
            if shared := form.shared_bytes(self.binary):
                driver.allow_shared(self._function, shared)
            usage = driver.function_usage(self._function)
            self.registers = usage["registers"]
            scratch = 0 if shared else self.binary.scratch_bytes
            self.local_bytes = max(usage["local_bytes"], scratch)  # of one thread
            self.reserved_bytes = self.local_bytes * self._card.resident_threads
            if not driver.reserve_local(self.local_bytes):
                free = driver.free_bytes() / 1e9
                raise NoLocalMemory(f"{self.describe_memory()}, and {free:,.1f} GB is free")

    def forms(self) -> list[Form]:
        """Return the forms that this kernel has, and that its GPU has the shared memory for."""
        if not (self.linked and self.binary.flow):
            return [PLAIN]
        return [form for form in FORMS if form.shared_bytes(self.binary) <= self._card.shared_bytes]

    def in_form(self, form: Form) -> "CudaKernel":
        other = copy.copy(self)
        other._take(form)
        return other

    def key(self, name: str, detail: object) -> Key:
        return card_key(name, self._driver, self.device.index, self.binary, detail)

    def describe_memory(self) -> str:
        return (
            f"{self.local_bytes / 1024:,.1f} KB of local memory per thread, for which each "
            f"process reserves {self.reserved_bytes / 1e9:,.1f} GB of the GPU"
        )

    def _launcher(self, tensors: tuple[Tensor, ...], lanes: int) -> Launch:
        threads = self.form.threads if self.binary.operations > _LONG else _SHORT_BLOCK
        words, blocks = _words(tensors, lanes), -(-lanes // threads)
        shared = self.form.shared_bytes(self.binary)

        def launch() -> None:
            with self._driver.inside(self._context):
                self._driver.launch(self._function, blocks, threads, self._stream(), words, shared)

        return launch

    def _stream(self) -> int:
        return int(torch.cuda.current_stream(self.device).cuda_stream)

    def wait(self) -> None:
        """Wait for torch's current stream. Raise `GpuFault` if a kernel has failed."""
        with self._driver.inside(self._context):
            self._driver.wait(self._stream())


def load_whole(binary: Binary, device: torch.device, cause: object) -> CudaKernel:
    """Load a long kernel without the linker, and warn that `cause` makes this necessary."""
    log.warning(
        "A kernel cannot be linked from pieces: %s. Assembling it whole, which can take minutes.",
        cause,
    )
    return CudaKernel(binary, device)


def load(binary: Binary, device: torch.device) -> Kernel:
    if binary.form != "ptx":
        return CpuKernel(binary, device)
    if binary.operations <= _LONG:
        return CudaKernel(binary, device)
    try:
        return CudaKernel(binary, device, linked=True)
    except NoLocalMemory:
        raise
    except CudaError as cause:
        return load_whole(binary, device, cause)
