"""The C library's copy and fill, as calls that a chain can make."""

import ctypes
from typing import Any

from torch import Tensor

from sf_brax.kernel.native import NativeCall


def _call(function: Any, *arguments: int, owners: tuple[object, ...]) -> NativeCall:
    return NativeCall(ctypes.cast(function, ctypes.c_void_p).value or 0, arguments, owners)


def setting(counter: ctypes.c_int64, value: int) -> NativeCall:
    source = ctypes.c_int64(value)
    places = ctypes.addressof(counter), ctypes.addressof(source)
    return _call(ctypes.memmove, *places, ctypes.sizeof(source), owners=(counter, source))


def copying(out: Tensor, x: Tensor) -> NativeCall:
    """Both are dense, and of one size."""
    storages = out.untyped_storage(), x.untyped_storage()
    return _call(ctypes.memmove, out.data_ptr(), x.data_ptr(), out.nbytes, owners=storages)


def clearing(x: Tensor) -> NativeCall:
    """`x` is dense."""
    return _call(ctypes.memset, x.data_ptr(), 0, x.nbytes, owners=(x.untyped_storage(),))
