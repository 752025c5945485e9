"""Loading and launching kernels, and their local memory, against the stand-in driver and ptxas."""

import dataclasses
import re
from types import SimpleNamespace

import pytest
import torch

from sf_brax.envs.engines.fused import checked_kernel
from sf_brax.errors import KernelMismatch, UsageError
from sf_brax.hardware import cuda
from sf_brax.kernel import binary, emit
from sf_brax.kernel.binary import compile_program
from sf_brax.kernel.cache import Entry
from sf_brax.kernel.graph import Unsupported
from sf_brax.kernel.launch import CudaKernel
from sf_brax.kernel.program import Buffer, Program
from sf_brax.kernel.target import CUDA, portable_cpu
from tests.cuda.driver import CONTEXT, FUNCTION, HANDLE, MEMORY, RESIDENT_THREADS

STREAM, GPU = 0x7F00_0000_1000, torch.device("cuda:1")


def keeping(count):
    """Each of `count` values is needed again after all have been summed."""
    program = Program()
    values = [x * x for x in program.read(Buffer("x", count))]
    total = sum(values[1:], values[0])
    for value in values:
        total = total * value
    program.write(Buffer("y", 1), [total])
    return program


@pytest.fixture(scope="module")
def small():
    return compile_program(keeping(2), CUDA)


@pytest.fixture
def in_chunks(monkeypatch):
    monkeypatch.setattr(emit, "_WHOLE_CUDA", emit._WHOLE_CPU)


def test_a_launch_passes_what_the_ptx_declares_whichever_gpu_is_current(driver, small, monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=STREAM))
    x, y = torch.zeros(2, 700)[:, :600], torch.zeros(1, 600)
    launch = CudaKernel(small, GPU)._launcher((x, y), 600)
    assert driver.contexts == [None], "loading must not change the caller's device"
    cuda.Driver().use_device(0)  # as torch.cuda.set_device does
    launch()
    arguments = [x.data_ptr(), 700, y.data_ptr(), 600, 600]
    assert driver.launches == [(FUNCTION, [3, 1, 1, 256, 1, 1, 0], STREAM, arguments, None)]
    assert (driver.home, driver.contexts) == (CONTEXT + 1, [CONTEXT])


def test_memory_is_shared_by_a_handle(driver):
    assert cuda.Driver().allocate_shared(5 << 30) == (MEMORY, HANDLE)
    assert cuda.Driver().open_shared(HANDLE) == MEMORY
    with pytest.raises(UsageError, match="no memory left"):
        cuda.Driver().allocate_shared(100 << 30)


def test_refused_ptx_comes_with_the_compilers_log(driver, small):
    broken = dataclasses.replace(small, code=small.code.replace(b"ret;", b"retire;"))
    with pytest.raises(KernelMismatch, match=r"JIT compilation failed.*line \d+.*'retire'"):
        checked_kernel(Entry(broken), GPU)
    assert driver.contexts == [None]


def test_a_gpu_that_another_process_holds_is_explained(driver, small):
    driver.context_status = 46
    with pytest.raises(UsageError, match=r"busy or unavailable.*exclusive.*--serial_mode"):
        checked_kernel(Entry(small), GPU)


def test_the_scratch_memory_is_what_ptxas_reserves(driver, in_chunks):
    program = keeping(1000)
    compiled = compile_program(program, CUDA)
    kernel = CudaKernel(compiled, GPU)
    frames = [int(size) for size in re.findall(r"(\d+) bytes stack frame", driver.report)]
    assert 3600 < compiled.scratch_bytes <= max(frames)
    assert max(frames) <= kernel.local_bytes <= compiled.scratch_bytes + binary.SPILL_BYTES
    assert compiled.scratch_bytes == binary.scratch_bytes(emit.emit(program, portable_cpu()))
    assert driver.stack_size == kernel.local_bytes
    assert kernel.reserved_bytes == kernel.local_bytes * RESIDENT_THREADS


def test_more_local_memory_than_cuda_allows_is_refused_for_a_gpu_alone():
    def declaring(words):
        body = f"%scratch = alloca [{words} x float]\nret void"
        return emit.Module(f"define void @run() {{\n{body}\n}}", False, 1)

    most = ((512 << 10) - binary.SPILL_BYTES) // 4
    assert binary.compile_module(declaring(most), CUDA).scratch_bytes == 4 * most
    assert binary.compile_module(declaring(most + 256), portable_cpu()).code
    with pytest.raises(Unsupported, match="513 KB of local memory, and CUDA allows a thread 512"):
        binary.compile_module(declaring(most + 256), CUDA)


def test_local_memory_that_the_gpu_lacks_gets_advice_that_helps(driver, small):
    large = dataclasses.replace(small, scratch_bytes=40 << 10)
    driver.free = 10**10
    with pytest.raises(KernelMismatch, match=r"40.0 KB.* 11.1 GB.* 10.0 GB is free.*num_workers"):
        checked_kernel(Entry(large), GPU)
    driver.free = 12 * 10**9
    for _ in range(2):  # a process reserves it once, for all its kernels
        assert CudaKernel(large, GPU).local_bytes == driver.stack_size == 40 << 10


def test_the_log_reports_local_memory(driver, small, monkeypatch, caplog):
    monkeypatch.setattr("sf_brax.envs.engines.fused.step_errors", lambda *_: torch.zeros(4))
    caplog.set_level("INFO", "sf_brax")
    checked_kernel(Entry(dataclasses.replace(small, scratch_bytes=5 << 10)), GPU)
    assert "5.0 KB of local memory per thread, for which each process reserves 1.4" in caplog.text
