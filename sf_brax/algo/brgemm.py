"""Matrix products through oneDNN's micro-kernel, which torch exports as `cpublas::brgemm`.

It runs in the calling thread and packs nothing, which suits chunks that are already in the cache.
It reads only dense rows, and in bfloat16 it wants the terms of each sum in pairs, so operands in
any other layout are first copied to scratch memory.
"""

import functools
import importlib.util

import torch
from torch import Tensor

from sf_brax.algo.layout import padded
from sf_brax.algo.matmul import matmul, torch_symbol
from sf_brax.algo.repack import Pairs, has_dense_rows, repack, word_shape
from sf_brax.hardware.limits import cpu_traits
from sf_brax.kernel.native import NativeCall, Step, chain

# (M, N, K, lda, ldb, ldc, add to C, A, B, float *C, B is in pairs). A name holds its signature.
_SYMBOLS = {
    torch.float32: "_ZN2at6native7cpublas6brgemmEllllllbPKfS3_Pfb",
    torch.bfloat16: "_ZN2at6native7cpublas6brgemmEllllllbPKN3c108BFloat16ES5_Pfb",
}
_MAX_STRIDE = 2**20  # the kernel addresses a block of rows with 32-bit offsets


def is_available(dtype: torch.dtype) -> bool:
    """AMX is left out: its kernels have rules of their own, and `torch.mm` uses it well."""
    traits = cpu_traits()
    paired = "avx512_bf16" in traits and "amx_bf16" not in traits
    return (
        {"avx512f", "avx512bw", "avx512vl", "avx512dq"} <= traits
        and (dtype == torch.float32 or paired)
        and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
        and importlib.util.find_spec("llvmlite") is not None
        and torch_symbol(_SYMBOLS[dtype]) is not None
    )


@functools.cache
def is_fastest(dtype: torch.dtype) -> bool:
    """MKL is as fast in float32 on Intel's CPUs, but keeps to AVX2 on those of AMD."""
    return is_available(dtype) and (dtype != torch.float32 or "AuthenticAMD" in cpu_traits())


class Brgemm:
    """Binds products for one thread, since they share scratch memory."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype, self._address = dtype, torch_symbol(_SYMBOLS[dtype]) or 0
        self._memory: dict[str, Tensor] = {}

    def _scratch(self, role: str, rows: int, columns: int) -> Tensor:
        stride = padded(columns) | 16  # rows a power of two apart would share cache sets
        if len(self._memory.get(role, ())) < rows * stride:
            self._memory[role] = torch.zeros(rows * stride)
        return self._memory[role][: rows * stride].view(rows, stride)[:, :columns]

    def _operand(self, role: str, x: Tensor, pairs: Pairs, steps: list[Step]) -> Tensor:
        """`x` as the kernel reads it. A copy that this takes is added to `steps`."""
        if self._dtype == torch.float32:
            pairs = "none"
        fits = pairs == "none" or (pairs == "across" and x.shape[1] % 2 == 0)
        if fits and x.dtype == self._dtype and _is_addressable(x):
            return x
        words = self._scratch(role, *word_shape(x, pairs))
        steps.append(repack(x, pairs, words))
        return words.view(self._dtype) if pairs == "across" else words

    def _takes(self, a: Tensor, b: Tensor, out: Tensor, accumulate: bool) -> bool:
        if not all(x.numel() and (has_dense_rows(x) or has_dense_rows(x.T)) for x in (a, b, out)):
            return False
        if out.dtype == torch.float32:
            return _is_addressable(out) or not accumulate
        sizes = out.shape[1], out.stride(0), int(out.storage_offset())
        return has_dense_rows(out) and not accumulate and all(size % 2 == 0 for size in sizes)

    def __call__(self, a: Tensor, b: Tensor, out: Tensor, accumulate: bool = False) -> Step:
        """As `matmul`. Operands in float32 are rounded if the products are in bfloat16."""
        if accumulate and not has_dense_rows(out):
            a, b, out = b.T, a.T, out.T
        fits = a.shape[1] == b.shape[0] and out.shape == (a.shape[0], b.shape[1])
        if not (fits and self._takes(a, b, out, accumulate)):
            return self._plain(a, b, out, accumulate)
        steps: list[Step] = []
        left, right = self._operand("a", a, "across", steps), self._operand("b", b, "down", steps)
        in_place = out.dtype == torch.float32 and _is_addressable(out)
        sums = out if in_place else self._scratch("out", *out.shape)
        matrices = left, right, sums
        arguments = (
            *(*out.shape, left.shape[1]),
            *(max(x.stride(0), x.shape[1]) for x in matrices),
            int(accumulate),
            *(x.data_ptr() for x in matrices),
            int(self._dtype != torch.float32),
        )
        owners = tuple(x.untyped_storage() for x in matrices)
        steps.append(NativeCall(self._address, arguments, owners))
        if out.dtype != torch.float32:
            steps.append(repack(sums, "across", out.view(torch.float32)))
        elif not has_dense_rows(out):
            steps.append(repack(sums.T, "none", out.T))
        elif not in_place:
            steps.append(repack(sums, "none", out))
        return chain(steps)

    def _plain(self, a: Tensor, b: Tensor, out: Tensor, accumulate: bool) -> Step:
        if a.dtype == b.dtype == self._dtype:
            return matmul(a, b, out, accumulate)
        return lambda: matmul(a.to(self._dtype), b.to(self._dtype), out, accumulate)()


def _is_addressable(x: Tensor) -> bool:
    return has_dense_rows(x) and x.stride(0) <= _MAX_STRIDE
