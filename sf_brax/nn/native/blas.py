"""These products call a library's `sgemm`, in the same chains of native calls as our own.

On macOS that is Accelerate, which alone reaches Apple's matrix unit. Elsewhere it is the BLAS that
torch ships. Fortran's `sgemm_` takes 13 addresses and nothing else, as a chain can pass them.
"""

import ctypes
import functools
import logging
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sf_brax.kernel.emit import Module
from sf_brax.kernel.native import NativeCall, chain
from sf_brax.kernel.target import Target
from sf_brax.nn.layers.activation import Activation
from sf_brax.nn.native.activating import activated, scaled
from sf_brax.nn.native.calls import call, strides
from sf_brax.nn.native.product import Finish
from sf_brax.nn.native.products import Bands, Products
from sf_brax.nn.native.routine import Routine

log = logging.getLogger(__name__)
ACCELERATE = "/System/Library/Frameworks/Accelerate.framework/Accelerate"


def _library() -> str:
    """A symbol is also looked up in what a library links to, as torch's does to OpenBLAS."""
    ships = Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"
    return ACCELERATE if sys.platform == "darwin" else str(ships)


@functools.cache
def _held(kind: type, value: object) -> Any:
    return kind(value)


def _constant(kind: type, value: object) -> int:
    """Returns a lasting value's address. Equal values share it, so a series' turns agree on it."""
    return ctypes.addressof(_held(kind, value))


def _as_fortran(x: Tensor) -> tuple[bytes, int]:
    """Returns whether Fortran must undo its transposed view of `x`, and the leading dimension."""
    (rows, columns), (down, along) = x.shape, x.stride()
    if (along == 1 or columns == 1) and (down >= columns or rows == 1):
        return b"N", max(down, columns)
    if down == 1 or rows == 1:
        return b"T", max(along, rows)
    raise ValueError(f"BLAS cannot take strides of {x.stride()}")


def _sgemm(address: int, a: Tensor, b: Tensor, out: Tensor, adds: bool) -> NativeCall:
    """`out = a @ b` is, to Fortran, the product of their transposes the other way round."""
    if _as_fortran(out)[0] == b"T":
        return _sgemm(address, b.T, a.T, out.T, adds)
    (turn_b, lead_b), (turn_a, lead_a), (_, lead_out) = map(_as_fortran, (b, a, out))
    letter, whole, real = (
        functools.partial(_constant, x) for x in (ctypes.c_char, ctypes.c_int, ctypes.c_float)
    )
    arguments = (
        *(letter(turn_b), letter(turn_a), whole(b.shape[1]), whole(len(a)), whole(len(b))),
        *(real(1.0), b.data_ptr(), whole(lead_b), a.data_ptr(), whole(lead_a)),
        *(real(float(adds)), out.data_ptr(), whole(lead_out)),
    )
    return NativeCall(address, arguments, tuple(x.untyped_storage() for x in (a, b, out)))


@functools.cache
def checked_sgemm() -> int | None:
    """Returns `sgemm`'s address, if it exists and agrees with plain arithmetic in every layout."""
    try:
        address = ctypes.cast(ctypes.CDLL(_library()).sgemm_, ctypes.c_void_p).value or 0
    except (OSError, AttributeError) as error:
        log.warning("Cannot bind sgemm (%s). Using our own products.", error)
        return None
    x = torch.linspace(0, 99, 19 * 19).sin().view(19, 19)
    for a, b in [(x[:7], x[:, :9]), (x.T[:7], x[:, :9]), (x[:7], x.T[:, :9])]:
        out = torch.ones(7, 16)[:, :9]
        chain([_sgemm(address, a, b, out, adds=True)])()
        if not torch.allclose(out, 1 + (a[..., None] * b).sum(1), atol=1e-4):
            log.warning("sgemm in %s gives wrong results. Using our own products.", _library())
            return None
    return address


@dataclass(frozen=True)
class _Finishing:
    """The routine turns sums `x` into `y`, as `Product` finishes them."""

    activation: Activation
    finish: Finish

    def module(self, target: Target) -> Module:
        code, activation = Routine(target, target.width), self.activation
        with code.counting(0, "%rows") as row:
            sums, out = code.rows_at(row)
            slopes = code.at(out, "%slopes")
            for at in code.across("%columns"):
                if self.finish == "slope":
                    kept = at.read(slopes if activation.needs_input else out)
                    at.write(out, scaled(code, activation, kept, at.read(sums)))
                    continue
                value, slope = activated(code, activation, at.read(sums))
                at.write(out, value)
                if slope:
                    at.write(slopes, slope)
        return code.row_module([], ["slopes"])


class BlasProducts(Products):
    """These products are in float32. The library packs its own operands."""

    name = "BLAS"
    chunk = 512  # each call packs the weights anew

    def __init__(self, sgemm: int, target: Target, activation: Activation | None = None) -> None:
        super().__init__(torch.float32, target, activation)
        self._sgemm = sgemm

    def packed(self, b: Tensor, role: str | None = None) -> tuple[Bands, list[NativeCall]]:
        return Bands(b, (len(b), b.shape[1])), []

    def multiply(
        self, a: Tensor, b: Tensor | Bands, out: Tensor, finish: Finish = "store", slopes: int = 0
    ) -> list[NativeCall]:
        b = b.words if isinstance(b, Bands) else b
        if a.shape[1] != b.shape[0] or out.shape != (a.shape[0], b.shape[1]):
            raise ValueError(f"{a.shape} times {b.shape} cannot be {out.shape}")
        if finish in ("store", "add"):
            return [_sgemm(self._sgemm, a, b, out, finish == "add")]
        assert self._activation is not None
        sums = self._memory("out", *out.shape) if finish == "slope" else out
        rows = strides(sums)[0], strides(out)[0], *out.shape
        finishing = call(
            _Finishing(self._activation, finish), self.target, sums, out, slopes, *rows
        )
        return [_sgemm(self._sgemm, a, b, sums, adds=False), finishing]
