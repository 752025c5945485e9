"""An event file is a row of records: a length, its checksum, the data, and its checksum."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import google_crc32c
import numpy as np
import numpy.typing as npt

from sf_brax.runs.wire import VARINT, Indices, Spans, gather

STEP = 2, VARINT  # the field of an Event that holds it
_HEADER, _FOOTER = 12, 4
_BLOCK_BYTES = 2 << 20  # stays in the CPU's cache, and files with images run to gigabytes


def _masked(crc: npt.ArrayLike) -> Indices:
    wide = np.asarray(crc, np.int64)
    return ((wide >> 15 | wide << 17) + 0xA282EAD8) & 0xFFFFFFFF


@dataclass
class RecordFile:
    """An event file, whose other fields `blocks` fills in. Ending in mid-record is no damage."""

    path: Path
    skipped: int = 0  # records whose data is corrupt
    lost_from: int | None = None  # the byte at which a length is corrupt

    def blocks(self) -> Iterator[tuple[bytes, Spans]]:
        """Yield pieces of the file, each with the places of its sound records."""
        data, position = b"", 0
        with self.path.open("rb") as file:
            while self.lost_from is None and (more := file.read(max(_BLOCK_BYTES, len(data)))):
                data += more
                bounds = self._bounds(data, position)
                yield data, self._sound(data, np.array(bounds))
                data, position = data[bounds[-1] :], position + bounds[-1]

    def _bounds(self, data: bytes, position: int) -> list[int]:
        sizes: dict[bytes, int] = {}  # by header: there are few, and each is checked once
        bounds, at, end = [0], 0, len(data)
        while at + _HEADER <= end:
            header = data[at : at + _HEADER]
            if not (size := sizes.get(header)):
                length, checksum = struct.unpack("<QI", header)
                if checksum != _masked(google_crc32c.value(header[:8])):
                    self.lost_from = position + at
                    break
                size = sizes[header] = _HEADER + length + _FOOTER
            at += size
            if at <= end:
                bounds.append(at)
        return bounds

    def _sound(self, data: bytes, bounds: Indices) -> Spans:
        start, end = bounds[:-1] + _HEADER, bounds[1:] - _FOOTER
        records = Spans(np.arange(len(start)), start, end)
        checksums = np.fromiter(map(google_crc32c.value, records.slices(data)), np.int64)
        sound = _masked(checksums) == gather(data, end, "<u4")
        self.skipped += int((~sound).sum())
        return records.where(sound)
