"""Protobuf's wire format, walked for many messages at once.

The library takes microseconds per message to hand its fields to Python, which is too slow for a
million events, and TensorBoard's reader is slower still (`benchmarks.inspecting`).
Here each numpy call advances every message by one field.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

Indices = npt.NDArray[np.int64]
VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5
_FIXED_SIZES = np.array([0, 8, 0, -1, -1, 4, -1, -1])  # by wire type; -1 is not in use


@dataclass(frozen=True)
class Spans:
    """Ranges of a buffer. `owner` says which of the enclosing messages each lies in."""

    owner: Indices
    start: Indices
    end: Indices

    def __len__(self) -> int:
        return len(self.owner)

    def where(self, chosen: npt.NDArray[Any]) -> "Spans":
        return Spans(self.owner[chosen], self.start[chosen], self.end[chosen])

    def slices(self, data: bytes) -> Iterator[bytes]:
        return map(data.__getitem__, map(slice, self.start.tolist(), self.end.tolist()))


def gather(data: bytes, at: Indices, dtype: str) -> npt.NDArray[Any]:
    """Return the fixed-size numbers at these offsets, aligned or not."""
    count = max(len(data) - np.dtype(dtype).itemsize + 1, 0)
    return np.ndarray((count,), dtype, data, strides=(1,))[at]


def varints(data: bytes, at: Indices) -> tuple[Indices, Indices]:
    """Return the variable-length integers at these offsets, and the offsets after them."""
    buffer = np.frombuffer(data, np.uint8)
    byte = buffer.take(at, mode="clip")
    value, after = (byte & 0x7F).astype(np.int64), at + 1
    going = np.flatnonzero(byte > 0x7F)
    for shift in range(7, 64, 7):
        if not going.size:
            break
        byte = buffer.take(after[going], mode="clip")
        value[going] |= (byte & 0x7F).astype(np.int64) << shift
        after[going] += 1
        going = going[byte > 0x7F]
    return value, after


def fields(data: bytes, messages: Spans, *wanted: tuple[int, int]) -> list[Spans]:
    """Return the payloads of each (field number, wire type) in all messages, in the data's order.

    A malformed message yields the fields before its fault.
    """
    owner = np.flatnonzero(messages.start < messages.end)
    at, limit = messages.start[owner], messages.end[owner]
    found = [[np.empty((3, 0), np.int64)] for _ in wanted]
    while owner.size:
        key, start = varints(data, at)
        kind = key & 7
        end = start + _FIXED_SIZES[kind]
        sized = np.flatnonzero((kind == VARINT) | (kind == BYTES))
        length, after = varints(data, start[sized])
        is_bytes = kind[sized] == BYTES
        start[sized[is_bytes]], end[sized] = after[is_bytes], after + length * is_bytes
        whole = (start <= end) & (end <= limit)
        for parts, (number, wire_type) in zip(found, wanted, strict=True):
            if (hit := whole & (key == number << 3 | wire_type)).any():
                parts.append(np.stack([owner[hit], start[hit], end[hit]]))
        more = whole & (end < limit)
        owner, at, limit = owner[more], end[more], limit[more]
    joined = [Spans(*np.concatenate(parts, axis=1)) for parts in found]
    return [spans.where(np.argsort(spans.start, kind="stable")) for spans in joined]
