"""The matmul limit: the best rate that any routine at hand reaches on all cores at once."""

import ctypes
import functools
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch

from sf_brax.hardware.limits import usable_cores
from sf_brax.hardware.threads import Threads
from sf_brax.kernel.native import NativeCall, Step, chain
from sf_brax.kernel.target import host_cpu
from sf_brax.nn.native.backend import fastest_products

# (M, N, K, lda, ldb, ldc, add to C, A, B, float *C, B is in pairs). A name holds its signature.
_BRGEMM = {
    torch.float32: "_ZN2at6native7cpublas6brgemmEllllllbPKfS3_Pfb",
    torch.bfloat16: "_ZN2at6native7cpublas6brgemmEllllllbPKN3c108BFloat16ES5_Pfb",
}
_SIZE, _ALL_ROWS = 128, 200 * 1024
_HEIGHTS = (144, 256, 1024)  # of matrices that stay in each core's cache


def _best_rate(multiply: Callable[[], object], operations: int) -> float:
    seconds = []
    for _ in range(30):
        started = time.perf_counter()
        multiply()
        seconds.append(time.perf_counter() - started)
    return operations / min(seconds)


def _operands(dtype: torch.dtype, rows: int) -> list[torch.Tensor]:
    a, b = torch.randn(rows, _SIZE).to(dtype), torch.randn(_SIZE, _SIZE).to(dtype)
    return [a, b, torch.zeros(rows, _SIZE)]


def _onednn(dtype: torch.dtype, rows: int) -> Step | None:
    """oneDNN's micro-kernel, where torch exports it. AMX has rules of its own."""
    cpu, paired = host_cpu(), dtype == torch.bfloat16
    if not cpu.has("avx512bf16" if paired else "avx2") or (paired and cpu.has("amx-bf16")):
        return None
    library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"))
    if not hasattr(library, _BRGEMM[dtype]):
        return None
    address, matrices = (
        ctypes.cast(library[_BRGEMM[dtype]], ctypes.c_void_p).value,
        _operands(dtype, rows),
    )
    arguments = rows, *[_SIZE] * 5, 0, *(x.data_ptr() for x in matrices), int(paired)
    return NativeCall(address or 0, arguments, tuple(matrices))


def _generated(dtype: torch.dtype, rows: int) -> Step:
    products, (a, b, out) = fastest_products(dtype, host_cpu()), _operands(dtype, rows)
    bands, packs = products.packed(b)
    chain(packs)()
    return chain(products.multiply(a, bands, out))


def matmul_rates(dtype: torch.dtype) -> dict[str, float]:
    """Operations per second, by routine."""
    threads = Threads(usable_cores())
    torch.set_num_threads(threads.count)
    a, b, out = (torch.randn(2048, 2048).to(dtype) for _ in range(3))
    rates = {"torch.mm": _best_rate(lambda: torch.mm(a, b, out=out), 2 * 2048**3)}
    torch.set_num_threads(1)
    for name, bind in {"oneDNN's brgemm": _onednn, "our product": _generated}.items():
        for rows in _HEIGHTS:
            steps, repeats = [bind(dtype, rows) for _ in range(threads.count)], _ALL_ROWS // rows
            if work := [chain([step] * repeats) for step in steps if step]:
                everywhere = functools.partial(threads.run, lambda _, k, w=work: w[k](), len(work))
                rate = _best_rate(everywhere, len(work) * repeats * 2 * rows * _SIZE**2)
                rates[name] = max(rate, rates.get(name, 0))
    return rates


class Gauge:
    """The rate of our bare product on all cores at this moment, in 20 ms or so.

    On a shared host the cores' speed changes from second to second, and the limit is their best.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        self._threads = Threads(usable_cores())
        rows = fastest_products(dtype, host_cpu()).chunk
        repeats = 80_000 // rows
        self._work = [chain([_generated(dtype, rows)] * repeats) for _ in range(usable_cores())]
        self._operations = len(self._work) * repeats * 2 * rows * _SIZE**2

    def rate(self) -> float:
        started = time.perf_counter()
        self._threads.run(lambda _, k: self._work[k](), len(self._work))
        return self._operations / (time.perf_counter() - started)

    def sustained(self, seconds: float) -> float:
        rates, end = [], time.perf_counter() + seconds
        while time.perf_counter() < end:
            rates.append(self.rate())
        return statistics.harmonic_mean(rates)


def matmul_limit(dtype: torch.dtype) -> float:
    rates = matmul_rates(dtype)
    each = ", ".join(f"{name} {rate / 1e9:.0f}" for name, rate in rates.items())
    print(f"GFLOP/s in {str(dtype).removeprefix('torch.')}: {each}", flush=True)
    return max(rates.values())
