"""A stand-in for libcuda with the signatures in NVIDIA's `cuda.h`: two H100s that compute nothing.

Its functions are real C function pointers, so an argument of the wrong width or in the wrong place
arrives wrong. NVIDIA's own ptxas assembles what it is given.
"""

import ctypes
import re
import subprocess
import tempfile
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

CONTEXT, MODULE, FUNCTION, MEMORY = (0x7F00_0000_0000 + 16 * k for k in range(4))
HANDLE = bytes(range(64))  # it starts with a zero, which a C string would lose
RESIDENT_THREADS = 132 * 2048
INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT, INVALID_PTX, INVALID_HANDLE = 1, 2, 201, 218, 400
TEXTS = {100: b"no CUDA-capable device is detected", 218: b"a PTX JIT compilation failed"}


class IpcHandle(ctypes.Structure):
    _fields_ = (("reserved", ctypes.c_ubyte * 64),)


SIGNATURES = {
    "cuDriverGetVersion": [POINTER(c_int)],
    "cuInit": [c_uint],
    "cuGetErrorString": [c_int, POINTER(c_char_p)],
    "cuDeviceGetCount": [POINTER(c_int)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetAttribute": [POINTER(c_int), c_int, c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuCtxSetCurrent": [c_void_p],
    "cuCtxPushCurrent_v2": [c_void_p],
    "cuCtxPopCurrent_v2": [POINTER(c_void_p)],
    "cuCtxGetLimit": [POINTER(c_size_t), c_int],
    "cuCtxSetLimit": [c_int, c_size_t],
    "cuMemGetInfo_v2": [POINTER(c_size_t), POINTER(c_size_t)],
    "cuModuleLoadDataEx": [POINTER(c_void_p), c_char_p, c_uint, POINTER(c_int), POINTER(c_void_p)],
    "cuModuleGetFunction": [POINTER(c_void_p), c_void_p, c_char_p],
    "cuFuncGetAttribute": [POINTER(c_int), c_int, c_void_p],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, POINTER(POINTER(c_uint64)), c_void_p],
    "cuMemAlloc_v2": [POINTER(c_uint64), c_size_t],
    "cuIpcGetMemHandle": [POINTER(IpcHandle), c_uint64],
    "cuIpcOpenMemHandle_v2": [POINTER(c_uint64), IpcHandle, c_uint],
}


def put(pointer, value, status=0):
    pointer[0] = value
    return status


def run_ptxas(ptx):
    from tests.kernel.compare import ptxas

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "run.ptx").write_bytes(ptx)
        command = [ptxas(), "-v", "-O1", "-arch=sm_90", "run.ptx"]
        return subprocess.run(command, cwd=folder, capture_output=True)


@dataclass
class StandIn:
    version: int = 13000
    init_status: int = 0
    context_status: int = 0
    capability: tuple = (9, 0)
    compute_mode: int = 0
    mps: int = 0
    free: int = 80 * 10**9
    stack_size: int = 1024
    contexts: list = field(default_factory=lambda: [None])  # the thread's stack of them
    launches: list = field(default_factory=list)

    def opener(self):
        """What takes the place of `ctypes.CDLL`."""
        typed = {
            name: ctypes.CFUNCTYPE(c_int, *types)(getattr(self, name))
            for name, types in SIGNATURES.items()
        }
        untyped = {name: ctypes.cast(f, ctypes.CFUNCTYPE(c_int)) for name, f in typed.items()}
        real, library = ctypes.CDLL, SimpleNamespace(**untyped)
        return lambda name, *args, **options: (
            library if name == "libcuda.so.1" else real(name, *args, **options)
        )

    def cuDriverGetVersion(self, out):
        return put(out, self.version)

    def cuInit(self, flags):
        return self.init_status

    def cuGetErrorString(self, code, out):
        return put(out, TEXTS.get(code, b"error"))

    def cuDeviceGetCount(self, out):
        return put(out, 2)

    def cuDeviceGet(self, out, index):
        return put(out, index, 0 if index < 2 else 101)

    def cuDeviceGetAttribute(self, out, attribute, device):
        known = {16: 132, 20: self.compute_mode, 39: 2048}
        known[75], known[76] = self.capability
        if self.version >= 12030:
            known[133] = self.mps
        return put(out, known[attribute]) if attribute in known else INVALID_VALUE

    def cuDevicePrimaryCtxRetain(self, out, device):
        return put(out, CONTEXT + device, self.context_status)

    def cuCtxSetCurrent(self, context):
        self.contexts[-1] = context
        return 0

    def cuCtxPushCurrent_v2(self, context):
        self.contexts.append(context)
        return 0

    def cuCtxPopCurrent_v2(self, out):
        return put(out, self.contexts.pop())

    def cuCtxGetLimit(self, out, limit):
        return INVALID_VALUE if limit else put(out, self.stack_size)

    def cuCtxSetLimit(self, limit, size):
        if limit or size > 512 << 10:
            return INVALID_VALUE
        if (more := (size - self.stack_size) * RESIDENT_THREADS) > self.free:
            return OUT_OF_MEMORY
        self.free, self.stack_size = self.free - more, size
        return 0

    def cuMemGetInfo_v2(self, free, total):
        return put(free, self.free) or put(total, 80 * 10**9)

    def cuModuleLoadDataEx(self, out, ptx, count, names, values):
        if not self.contexts[-1]:
            return INVALID_CONTEXT
        options, result = dict(zip(names[:count], values[:count], strict=True)), run_ptxas(ptx)
        if result.returncode:
            log = result.stderr[: options[6] - 1] + b"\0"
            ctypes.memmove(options[5], log, len(log))
            return INVALID_PTX
        self.ptx, self.report, self.home = ptx, result.stderr.decode(), self.contexts[-1]
        return put(out, MODULE)

    def cuModuleGetFunction(self, out, module, name):
        return put(out, FUNCTION, module != MODULE or b".entry %s(" % name not in self.ptx)

    def cuFuncGetAttribute(self, out, attribute, function):
        pattern = {3: r"(\d+) bytes (?:cumulative )?stack", 4: r"Used (\d+) registers"}[attribute]
        return put(out, max(map(int, re.findall(pattern, self.report))), function != FUNCTION)

    def cuLaunchKernel(self, function, *rest):
        if self.contexts[-1] != self.home:
            return INVALID_HANDLE
        *sizes, stream, parameters, extra = rest
        declared = self.ptx.count(b".param .u64")
        arguments = [parameters[k][0] for k in range(declared)]
        self.launches.append((function, sizes, stream, arguments, extra))
        return 0

    def cuMemAlloc_v2(self, out, size):
        return put(out, MEMORY, OUT_OF_MEMORY if size > self.free else 0)

    def cuIpcGetMemHandle(self, out, address):
        return put(out, IpcHandle.from_buffer_copy(HANDLE), address != MEMORY)

    def cuIpcOpenMemHandle_v2(self, out, handle, flags):
        return put(out, MEMORY, (bytes(handle), flags) != (HANDLE, 1))
