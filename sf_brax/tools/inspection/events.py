"""The scalars in TensorBoard event files, whether written as plain values or as tensors."""

import collections
import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt

from sf_brax.runs import wire
from sf_brax.runs.event_records import STEP, RecordFile
from sf_brax.runs.wire import Indices, Spans

Floats = npt.NDArray[np.float64]
PATTERN = "*tfevents*"

# Fields of TensorBoard's Event, Summary, Summary.Value and TensorProto.
_WALL_TIME, _SUMMARY = (1, wire.FIXED64), (5, wire.BYTES)
_VALUE = 1, wire.BYTES
_TAG, _SIMPLE_VALUE, _TENSOR = (1, wire.BYTES), (2, wire.FIXED32), (8, wire.BYTES)
_DTYPE, _CONTENT = (1, wire.VARINT), (4, wire.BYTES)
_FLOAT_VAL, _DOUBLE_VAL = (5, wire.BYTES), (6, wire.BYTES)
_FLOAT, _DOUBLE, _STRING = 1, 2, 7
_LARGEST_SCALAR_TENSOR = 32  # bytes


@dataclass(frozen=True)
class Series:
    steps: Indices
    values: Floats

    def __len__(self) -> int:
        return len(self.steps)

    def where(self, chosen: npt.NDArray[np.bool_] | slice) -> "Series":
        return Series(self.steps[chosen], self.values[chosen])

    @property
    def finite(self) -> "Series":
        return self.where(np.isfinite(self.values))


@dataclass(frozen=True)
class Events:
    series: dict[str, Series]  # by sorted tag. None is empty, and steps never fall
    files: int  # that hold scalars
    superseded: int  # points left out because training went over their steps again
    damage: list[str]


def _joined(parts: list[Series]) -> Series:
    return Series(
        np.concatenate([part.steps for part in parts]),
        np.concatenate([part.values for part in parts]),
    )


def _unusual_scalar(tensor: bytes) -> float | None:
    from tensorboard.compat.proto.tensor_pb2 import TensorProto  # slow, and rarely needed
    from tensorboard.util.tensor_util import make_ndarray

    with contextlib.suppress(Exception):  # not a number, or more than one
        proto = TensorProto.FromString(tensor)
        if math.prod(dimension.size for dimension in proto.tensor_shape.dim) == 1:
            return float(make_ndarray(proto).item())
    return None


def _tensor_scalars(data: bytes, tensors: Spans) -> Iterator[tuple[Indices, Floats]]:
    """Yield the owners of the tensors that hold one number, and those numbers."""
    typed, content, *packed = wire.fields(data, tensors, _DTYPE, _CONTENT, _FLOAT_VAL, _DOUBLE_VAL)
    dtypes = np.full(len(tensors), _STRING)
    dtypes[typed.owner] = wire.varints(data, typed.start)[0]
    for code, dtype, listed in zip((_FLOAT, _DOUBLE), ("<f4", "<f8"), packed, strict=True):
        for payload in (content, listed):
            single = payload.end - payload.start == np.dtype(dtype).itemsize
            chosen = payload.where(single & (dtypes[payload.owner] == code))
            yield tensors.owner[chosen.owner], wire.gather(data, chosen.start, dtype)
    small = tensors.end - tensors.start <= _LARGEST_SCALAR_TENSOR
    others = tensors.where(small & ~np.isin(dtypes, (_FLOAT, _DOUBLE, _STRING)))
    numbers = [_unusual_scalar(tensor) for tensor in others.slices(data)]
    are_numbers = np.array([number is not None for number in numbers], bool)
    yield others.owner[are_numbers], np.array(numbers, np.float64)[are_numbers]


def _scalars(data: bytes, records: Spans) -> Iterator[tuple[str, Series]]:
    stepped, summaries = wire.fields(data, records, STEP, _SUMMARY)
    (entries,) = wire.fields(data, summaries, _VALUE)
    tags, simple, tensors = wire.fields(data, entries, _TAG, _SIMPLE_VALUE, _TENSOR)
    record_steps = np.zeros(len(records), np.int64)
    record_steps[stepped.owner] = wire.varints(data, stepped.start)[0]
    steps = record_steps[summaries.owner[entries.owner]]
    values, is_scalar = np.zeros(len(entries)), np.zeros(len(entries), bool)
    plain = simple.owner, wire.gather(data, simple.start, "<f4")
    for owners, numbers in (plain, *_tensor_scalars(data, tensors)):
        with np.errstate(invalid="ignore"):  # a signalling NaN
            values[owners], is_scalar[owners] = numbers, True
    tags = tags.where(is_scalar[tags.owner])
    ids: dict[bytes, int] = collections.defaultdict(itertools.count().__next__)
    tag_ids = np.fromiter(map(ids.__getitem__, tags.slices(data)), np.int64)
    by_tag = tags.owner[np.argsort(tag_ids, kind="stable")]
    for tag, own in zip(ids, np.split(by_tag, np.cumsum(np.bincount(tag_ids))), strict=False):
        yield tag.decode(errors="replace"), Series(steps[own], values[own])


def _read_file(file: RecordFile) -> tuple[float, dict[str, Series]]:
    """Return when the file was begun, by its first event, and its scalars."""
    began, parts = math.inf, collections.defaultdict(list)
    for data, records in file.blocks():
        (times,) = wire.fields(data, records.where(np.arange(min(len(records), 1))), _WALL_TIME)
        began = min([began, *wire.gather(data, times.start, "<f8")])
        for tag, series in _scalars(data, records):
            parts[tag].append(series)
    return began, {tag: _joined(series) for tag, series in parts.items()}


def _surviving(files: list[Series]) -> Series:
    """A point is superseded by a later one at a lower step, or by a later file's at its step."""
    kept: list[Series] = []
    for series in reversed(files):
        lowest_ahead = np.minimum.accumulate(series.steps[::-1])[::-1]
        survives = series.steps == lowest_ahead
        if kept:
            survives &= series.steps < kept[-1].steps[0]
        if survives.any():
            kept.append(series.where(survives))
    return _joined(kept[::-1])


def read_events(paths: Iterable[Path]) -> Events:
    """Read the files of one run, as one series per tag. Whatever can be read of each is used."""
    contents, damage = [], []
    for file in map(RecordFile, sorted(paths)):
        try:
            contents.append(_read_file(file))
        except OSError as error:
            damage.append(f"{file.path.name} cannot be read: {error.strerror}.")
        if file.skipped:
            damage.append(f"{file.path.name} has corrupt records. Skipped: {file.skipped:,}.")
        if file.lost_from is not None:
            damage.append(f"{file.path.name} is unreadable from byte {file.lost_from:,} on.")
    files = [scalars for _, scalars in sorted(contents, key=lambda pair: pair[0]) if scalars]
    series = {
        tag: _surviving([scalars[tag] for scalars in files if tag in scalars])
        for tag in sorted(set().union(*files))
    }
    written = sum(len(part) for scalars in files for part in scalars.values())
    return Events(series, len(files), written - sum(map(len, series.values())), damage)
