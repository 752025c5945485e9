"""The calls to the CUDA driver, against a stand-in with the signatures in NVIDIA's `cuda.h`.

The stand-in's functions are real C function pointers, so an argument of the wrong width or in the
wrong place arrives wrong.
"""

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from types import SimpleNamespace

import pytest
import torch

from sf_brax.errors import UsageError
from sf_brax.hardware import cuda, devices
from sf_brax.kernel.binary import compile_program
from sf_brax.kernel.launch import CudaKernel
from sf_brax.kernel.target import CUDA
from tests.kernel.compare import as_program

CONTEXT, MODULE, FUNCTION, STREAM, MEMORY = (0x7F00_0000_0000 + k for k in range(5))
HANDLE = bytes(range(64))  # it starts with a zero, which a C string would lose
ERROR_TEXT = b"no CUDA-capable device is detected"


class IpcHandle(ctypes.Structure):
    _fields_ = (("reserved", ctypes.c_ubyte * 64),)


def put(pointer, value, status=0):
    pointer[0] = value
    return status


@pytest.fixture
def driver(monkeypatch):
    state = SimpleNamespace(init_status=0, context=None, ptx=None, launches=[])

    def launch(function, *rest):
        *sizes, stream, parameters, extra = rest
        arguments = [parameters[k][0] for k in range(state.ptx.count(b".param .u64"))]
        state.launches.append((function, sizes, stream, arguments, extra))
        return 0

    functions = {
        "cuDriverGetVersion": ([POINTER(c_int)], lambda out: put(out, 12040)),
        "cuInit": ([c_uint], lambda flags: state.init_status),
        "cuGetErrorString": ([c_int, POINTER(c_char_p)], lambda code, out: put(out, ERROR_TEXT)),
        "cuDeviceGetCount": ([POINTER(c_int)], lambda out: put(out, 2)),
        "cuDeviceGet": ([POINTER(c_int), c_int], lambda out, index: put(out, index)),
        "cuDevicePrimaryCtxRetain": (
            [POINTER(c_void_p), c_int],
            lambda out, k: put(out, CONTEXT + k),
        ),
        "cuCtxSetCurrent": ([c_void_p], lambda context: setattr(state, "context", context) or 0),
        "cuModuleLoadData": (
            [POINTER(c_void_p), c_char_p],
            lambda out, ptx: setattr(state, "ptx", ptx) or put(out, MODULE),
        ),
        "cuModuleGetFunction": (
            [POINTER(c_void_p), c_void_p, c_char_p],
            lambda out, module, name: put(
                out, FUNCTION, module != MODULE or b".entry %s(" % name not in state.ptx
            ),
        ),
        "cuLaunchKernel": (
            [c_void_p, *[c_uint] * 7, c_void_p, POINTER(POINTER(c_uint64)), c_void_p],
            launch,
        ),
        "cuMemAlloc_v2": (
            [POINTER(c_uint64), c_size_t],
            lambda out, size: put(out, MEMORY, 2 if size > 80 << 30 else 0),
        ),
        "cuIpcGetMemHandle": (
            [POINTER(IpcHandle), c_uint64],
            lambda out, address: put(out, IpcHandle.from_buffer_copy(HANDLE), address != MEMORY),
        ),
        "cuIpcOpenMemHandle_v2": (
            [POINTER(c_uint64), IpcHandle, c_uint],
            lambda out, handle, flags: put(out, MEMORY, (bytes(handle), flags) != (HANDLE, 1)),
        ),
    }
    untyped = {
        name: ctypes.cast(ctypes.CFUNCTYPE(c_int, *types)(body), ctypes.CFUNCTYPE(c_int))
        for name, (types, body) in functions.items()
    }
    real = ctypes.CDLL
    monkeypatch.setattr(
        ctypes,
        "CDLL",
        lambda name, **options: (
            SimpleNamespace(**untyped) if name == "libcuda.so.1" else real(name, **options)
        ),
    )
    return state


def test_a_launch_passes_what_the_ptx_declares(driver, monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=STREAM))
    kernel = CudaKernel(
        compile_program(as_program(lambda x: x.sum(), 2), CUDA), torch.device("cuda:1")
    )
    x, y = torch.zeros(2, 700)[:, :600], torch.zeros(1, 600)
    kernel._launcher((x, y), 600)()
    arguments = [x.data_ptr(), 700, y.data_ptr(), 600, 600]
    assert driver.context == CONTEXT + 1
    assert driver.launches == [(FUNCTION, [3, 1, 1, 256, 1, 1, 0], STREAM, arguments, None)]


def test_memory_is_shared_by_a_handle(driver):
    assert cuda.Driver().allocate_shared(5 << 30) == (MEMORY, HANDLE)
    assert cuda.Driver().open_shared(HANDLE) == MEMORY
    with pytest.raises(UsageError, match="no memory left"):
        cuda.Driver().allocate_shared(100 << 30)


def test_the_choice_of_device(driver, monkeypatch, caplog):
    monkeypatch.setattr(devices, "_torch_has_cuda", lambda: True)
    assert [devices.use_gpu(name, (0, 1)) for name in ("auto", "gpu", "cpu")] == [True, True, False]
    with pytest.raises(UsageError, match="names GPU 2, but only 2 can be seen"):
        devices.use_gpu("auto", (2,))

    driver.init_status = 100
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-typo")
    with pytest.raises(UsageError, match=r"no CUDA-capable.*CUDA_VISIBLE_DEVICES='GPU-typo'"):
        devices.use_gpu("gpu")
    assert not devices.use_gpu("auto")
    assert not caplog.text

    driver.init_status = 0
    monkeypatch.setattr(devices, "_torch_has_cuda", lambda: False)
    assert not devices.use_gpu("auto")
    assert "torch has no CUDA support" in caplog.text
