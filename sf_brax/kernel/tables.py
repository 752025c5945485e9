"""Large constants that a kernel reads from a buffer, so that their numbers are not in its code.

Nor are their lengths, so one kernel serves a table with any number of rows.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpy.typing as npt

SMALLEST = 4096  # numbers. A robot's masks are smaller, and their zeros must fold away
Content = tuple[str, tuple[int, ...], str]  # an array's type, its shape and a digest of its bytes


def is_large(value: Any) -> bool:
    dtype = str(getattr(value, "dtype", ""))
    return dtype in ("float32", "int32") and math.prod(value.shape) >= SMALLEST


def content_of(value: Any) -> Content:
    array = np.asarray(value)
    return str(array.dtype), array.shape, hashlib.sha256(array.tobytes()).hexdigest()


@dataclass(frozen=True)
class SharedArray:
    """A shared array lies, row by row, in a buffer of words that all lanes share."""

    buffer: int
    entry: int  # this word says where its table starts, and the next how many rows that has
    shape: tuple[int, ...]
    is_float: bool
    skipped: int = 0  # words of the table, before a view of it
    is_whole: bool = True  # otherwise `shape` says how many rows it has

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def viewed(self, eqn: Any) -> "SharedArray":
        """Return the result of an equation for which `is_view` holds."""
        if not reshapes(eqn):
            return self
        skipped = eqn.params.get("start_indices", [0])[0] * math.prod(self.shape[1:])
        shape = eqn.outvars[0].aval.shape
        return replace(self, shape=shape, skipped=self.skipped + skipped, is_whole=False)


def reshapes(eqn: Any) -> bool:
    return eqn.primitive.name in ("squeeze", "reshape", "slice")


def is_view(eqn: Any) -> bool:
    """Return whether the equation's result is one run of its argument's words."""
    name, params = eqn.primitive.name, eqn.params
    if name in ("copy", "copy_p", "squeeze", "stop_gradient", "device_put"):
        return len(eqn.invars) == 1
    if name not in ("reshape", "convert_element_type", "slice"):
        return False
    before, after = eqn.invars[0].aval, eqn.outvars[0].aval
    if name == "slice":
        return before.shape[1:] == after.shape[1:] and set(params["strides"] or [1]) == {1}
    return before.dtype == after.dtype and params.get("dimensions") is None


class Tables:
    """From the word `start` of a buffer come an index of these arrays, and then their numbers."""

    def __init__(self, arrays: Sequence[Any] = (), buffer: int = 0, start: int = 0) -> None:
        self._places: dict[Content, SharedArray] = {}
        self.index_size = 2 * len(arrays)
        index, first = list[int](), start + self.index_size
        for array in arrays:
            entry, is_float = start + len(index), array.dtype == np.float32
            self._places[content_of(array)] = SharedArray(buffer, entry, array.shape, is_float)
            index += [first, array.shape[0]]
            first += math.prod(array.shape)
        words = [np.ravel(np.asarray(array)).view(np.int32) for array in arrays]
        self.words: npt.NDArray[np.int32] = np.concatenate([np.array(index, np.int32), *words])

    def find(self, value: Any) -> SharedArray | None:
        return self._places.get(content_of(value)) if self._places and is_large(value) else None
