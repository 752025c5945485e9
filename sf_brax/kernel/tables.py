"""Large constants that a kernel reads from a buffer, so that their numbers are not in its code."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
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
    start: int
    shape: tuple[int, ...]
    is_float: bool

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def viewed(self, eqn: Any) -> "SharedArray":
        """Return the result of an equation for which `is_view` holds."""
        skipped = eqn.params.get("start_indices", [0])[0] * math.prod(self.shape[1:])
        return SharedArray(
            self.buffer, self.start + skipped, eqn.outvars[0].aval.shape, self.is_float
        )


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
    """Tables hold these arrays, one after the other, from the word `start` of a buffer."""

    def __init__(self, arrays: Sequence[Any] = (), buffer: int = 0, start: int = 0) -> None:
        self._places: dict[Content, SharedArray] = {}
        for array in arrays:
            is_float = array.dtype == np.float32
            self._places[content_of(array)] = SharedArray(buffer, start, array.shape, is_float)
            start += math.prod(array.shape)
        words = [np.ravel(np.asarray(array)).view(np.int32) for array in arrays]
        self.words: npt.NDArray[np.int32] = np.concatenate([np.zeros(0, np.int32), *words])

    def find(self, value: Any) -> SharedArray | None:
        return self._places.get(content_of(value)) if self._places and is_large(value) else None
