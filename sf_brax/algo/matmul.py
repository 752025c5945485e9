"""A matrix product on fixed buffers: a direct call to torch's own BLAS where that is possible."""

import ctypes
import functools
from pathlib import Path

import torch
from torch import Tensor

from sf_brax.kernel.native import NativeCall, Step


class _Scalars(ctypes.Structure):
    """Fortran takes even these by address."""

    _fields_ = (
        *((name, ctypes.c_int32) for name in ("m", "n", "k", "lda", "ldb", "ldc")),
        *((name, ctypes.c_float) for name in ("alpha", "beta")),
        *((name, ctypes.c_char) for name in ("transa", "transb")),
    )


@functools.cache
def _addresses(*values: int | bytes) -> tuple[_Scalars, list[int]]:
    """Shared, since a network has thousands of calls and only a few shapes."""
    scalars = _Scalars(*values)
    offsets = (getattr(_Scalars, name).offset for name, *_ in _Scalars._fields_)
    return scalars, [ctypes.addressof(scalars) + offset for offset in offsets]


@functools.cache
def torch_symbol(name: str) -> int | None:
    """The address of a function that torch's library exports."""
    try:
        library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"))
        return ctypes.cast(library[name], ctypes.c_void_p).value
    except (OSError, AttributeError):
        return None


def _sgemm() -> int | None:
    """Only MKL's: torch limits its threads per calling thread, and its integers have 32 bits."""
    has_mkl = torch.backends.mkl.is_available()  # type: ignore[no-untyped-call]
    return torch_symbol("sgemm_") if has_mkl else None


def _by_columns(x: Tensor) -> int | None:
    """The distance between a matrix's columns, if each is dense and BLAS can address it."""
    (rows, columns), (down, across) = x.shape, x.stride()
    across = across if columns > 1 else rows
    return across if (down == 1 or rows == 1) and 0 < rows <= across < 2**31 else None


def _operand(x: Tensor) -> tuple[bytes, int | None]:
    return (b"N", distance) if (distance := _by_columns(x)) else (b"T", _by_columns(x.T))


def _direct(address: int, a: Tensor, b: Tensor, out: Tensor, beta: int) -> NativeCall | None:
    if not _by_columns(out):
        a, b, out = b.T, a.T, out.T
    (transa, lda), (transb, ldb), ldc = _operand(a), _operand(b), _by_columns(out)
    if not (lda and ldb and ldc):
        return None
    scalars, (m, n, k, *distances, alpha, at_beta, ta, tb) = _addresses(
        *out.shape, a.shape[1], lda, ldb, ldc, 1, beta, transa, transb
    )
    first, second, third = zip((x.data_ptr() for x in (a, b, out)), distances, strict=True)
    arguments = (ta, tb, m, n, k, alpha, *first, *second, at_beta, *third)
    return NativeCall(address, arguments, (scalars, *(x.untyped_storage() for x in (a, b, out))))


def matmul(a: Tensor, b: Tensor, out: Tensor, accumulate: bool = False) -> Step:
    """A call that sets `out` to `a @ b`, or adds that to it."""
    if a.shape[1] != b.shape[0] or out.shape != (a.shape[0], b.shape[1]):
        raise ValueError(f"{a.shape} times {b.shape} cannot be {out.shape}")
    if out.dtype != a.dtype:
        return lambda: out.add_(a @ b) if accumulate else out.copy_(a @ b)
    plain = all(x.dtype == torch.float32 and x.device.type == "cpu" for x in (a, b, out))
    if plain and (address := _sgemm()) and (call := _direct(address, a, b, out, int(accumulate))):
        return call
    return (lambda: out.addmm_(a, b)) if accumulate else lambda: torch.mm(a, b, out=out)
