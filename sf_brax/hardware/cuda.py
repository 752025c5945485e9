"""The CUDA driver API, through ctypes, so that users need no toolkit.

Everything runs in the device's primary context, which is the one that torch uses.
"""

import ctypes
from typing import Any

from sf_brax.errors import UsageError

MIN_DRIVER_VERSION = 12_000  # CUDA 12.0
_OUT_OF_MEMORY, _NO_DEVICE = 2, 100
_LAZY_PEER_ACCESS = 1
_FUNCTION_ATTRIBUTES = {"local_bytes": 3, "registers": 4}


class CudaError(RuntimeError):
    """A call to the driver failed."""


class NoGpu(CudaError):
    """There is no GPU at all, as opposed to one that cannot be used."""


class _IpcHandle(ctypes.Structure):
    _fields_ = (("opaque", ctypes.c_ubyte * 64),)


class Driver:
    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL("libcuda.so.1")
        except OSError:
            raise NoGpu("no NVIDIA driver is installed (libcuda.so.1 was not found)") from None
        version = self._get(ctypes.c_int, "cuDriverGetVersion")
        if version < MIN_DRIVER_VERSION:
            raise CudaError(
                f"the NVIDIA driver supports CUDA {version // 1000}.{version % 1000 // 10}, and "
                "CUDA 12.0 is needed: update it to release 525 or newer"
            )
        self._call("cuInit", 0)

    def _call(self, name: str, *args: Any) -> None:
        status = getattr(self._library, name)(*args)
        if status == _OUT_OF_MEMORY:
            raise out_of_memory(name)
        if status:
            text = ctypes.c_char_p()
            self._library.cuGetErrorString(status, ctypes.byref(text))
            kind = NoGpu if status == _NO_DEVICE else CudaError
            raise kind(f"{(text.value or b'error').decode()} ({name} returned {status})")

    def _get(self, kind: Any, name: str, *args: Any) -> int:
        """Call a function whose first argument receives the result."""
        result = kind()
        self._call(name, ctypes.byref(result), *args)
        return int(result.value)

    def device_count(self) -> int:
        return self._get(ctypes.c_int, "cuDeviceGetCount")

    def use_device(self, index: int) -> None:
        """Make a device current in this thread. Indices follow CUDA_VISIBLE_DEVICES."""
        device = self._get(ctypes.c_int, "cuDeviceGet", index)
        context = self._get(ctypes.c_void_p, "cuDevicePrimaryCtxRetain", device)
        self._call("cuCtxSetCurrent", ctypes.c_void_p(context))

    def load_function(self, ptx: bytes, name: str) -> int:
        module = self._get(ctypes.c_void_p, "cuModuleLoadData", ptx)
        return self._get(
            ctypes.c_void_p, "cuModuleGetFunction", ctypes.c_void_p(module), name.encode()
        )

    def function_usage(self, function: int) -> dict[str, int]:
        """Registers per thread, and bytes of local memory, which is where registers spill."""
        return {
            name: self._get(ctypes.c_int, "cuFuncGetAttribute", code, ctypes.c_void_p(function))
            for name, code in _FUNCTION_ATTRIBUTES.items()
        }

    def launch(self, function: int, blocks: int, threads: int, stream: int, words: Any) -> None:
        """`words` is a ctypes array with one 64-bit word per argument. The driver copies it."""
        first = ctypes.addressof(words)
        pointers = (ctypes.c_void_p * len(words))(*range(first, first + 8 * len(words), 8))
        shape = (blocks, 1, 1, threads, 1, 1)
        handles = ctypes.c_void_p(function), ctypes.c_void_p(stream)
        self._call("cuLaunchKernel", handles[0], *shape, 0, handles[1], pointers, None)

    def allocate_shared(self, size: int) -> tuple[int, bytes]:
        """Device memory that lives as long as this process, and a handle for other processes."""
        address = self._get(ctypes.c_uint64, "cuMemAlloc_v2", ctypes.c_size_t(size))
        handle = _IpcHandle()
        self._call("cuIpcGetMemHandle", ctypes.byref(handle), ctypes.c_uint64(address))
        return address, bytes(handle)

    def open_shared(self, handle: bytes) -> int:
        by_value = _IpcHandle.from_buffer_copy(handle)
        return self._get(ctypes.c_uint64, "cuIpcOpenMemHandle_v2", by_value, _LAZY_PEER_ACCESS)


def out_of_memory(where: str) -> UsageError:
    return UsageError(
        f"The GPU has no memory left ({where}). Lower --env_agents or --batch_size, stop other "
        "programs on it, or choose another GPU with CUDA_VISIBLE_DEVICES."
    )
