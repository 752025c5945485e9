"""This module reads the controller's log, also after a kill or a spreadsheet has had it."""

import codecs
import csv
import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sf_brax.errors import UsageError, first_few
from sf_brax.robots.skeleton import Floats
from sf_brax.tools.identification.excitation import FADE_SECONDS

VERSION = 1
MAX_BYTES, MAX_ROWS = 200_000_000, 10_000  # of a file, and of its rows in the gentle mode
_STATE = "excite"
_SETTLING_SECONDS = 2.5  # A rollout has forgotten the noise in its first state by then.
_LEAST_SECONDS, _LONGEST_STALL = 8.0, 0.25
_BY_JOINT = ("angle", "speed", "target", "kp", "kd")
_IMU = [f"{sensor}/{axis}" for sensor in ("gyro", "gravity") for axis in "xyz"]
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True)
class Recording:
    """These are the rows of the gentle mode. The joints' arrays are `[row, joint]`."""

    times: Floats
    stretches: Sequence[slice]  # each is an unbroken series of rows
    gyro: Floats
    gravity: Floats
    angles: Floats
    speeds: Floats
    targets: Floats
    kp: Floats
    kd: Floats

    @property
    def compared(self) -> Any:
        """Return which rows are fitted: those in which the motion is in full swing."""
        rows = np.zeros(len(self.times), bool)
        for stretch in self.stretches:
            times = self.times[stretch]
            has_settled = times > times[0] + _SETTLING_SECONDS
            rows[stretch] = has_settled & (times < times[-1] - FADE_SECONDS)
        return rows

    def with_steady_clock(self) -> "Recording":
        """Return the recording as it is if only its time stamps jitter, and not the steps."""
        times = self.times.copy()
        for stretch in self.stretches:
            steps = np.arange(len(times[stretch]))
            times[stretch] = np.polyval(np.polyfit(steps, times[stretch], 1), steps)
        return dataclasses.replace(self, times=times)


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(
                f"{path} is larger than the {MAX_BYTES // 10**6} MB of a log. Keep only its header "
                f"and the rows whose state is {_STATE}."
            )
        data = path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if data.startswith(_WORKBOOKS):
        raise UsageError(f"{path} is a workbook or an archive. Save the log as CSV.")
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig", "replace")


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield each line's number and cells. A last line without its end may lack some digits."""
    *lines, _ = _text(path).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    first = int(bool(lines) and lines[0].lower().startswith("sep="))  # a hint for Excel
    header = lines[first] if lines[first:] else ""
    reader = csv.reader(lines[first:], delimiter=max(",;\t", key=header.count))
    try:
        for cells in reader:
            if any(cells):
                yield first + reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise UsageError(f"{path} is not a CSV file: {error}.") from None


def _places(path: Path, header: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    if not {"version", "time", "state"} <= {*header}:
        raise UsageError(
            f"{path} is not a log of run.py: its first line does not name the columns version, "
            "time and state. Give a file from a bundle's logs folder."
        )
    if missing := [name for name in names if name not in header]:
        raise UsageError(
            f"{path} has no column {first_few(missing)}. If it is another robot's log, name that "
            "robot's bundle with --bundle."
        )
    return {name: header.index(name) for name in names}


def _numbers(path: Path, line: int, cells: Sequence[str], places: dict[str, int]) -> list[float]:
    numbers = []
    for name, place in places.items():
        cell = cells[place] if place < len(cells) else ""
        try:
            number = float(cell.replace(",", "."))
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise UsageError(
                f"Line {line} of {path} has {cell[:30]!r} for {name}, which is not a number. "
                "Delete that line, or use the log as run.py wrote it."
            )
        numbers.append(number)
    if numbers[0] != VERSION:
        raise UsageError(
            f"{path} is a log of version {numbers[0]:g}, and this sf_brax reads version {VERSION}."
        )
    return numbers[1:]


def _series(path: Path, names: Sequence[str]) -> Iterator[Floats]:
    """Yield each series of rows in the gentle mode, as `[row, name]`."""
    rows = _rows(path)
    _, header = next(rows, (0, []))
    places, state, count = _places(path, header, ["version", *names]), header.index("state"), 0
    for is_gentle, series in itertools.groupby(rows, lambda x: x[1][state : state + 1] == [_STATE]):
        if is_gentle:
            taken = list(itertools.islice(series, MAX_ROWS + 1))
            if (count := count + len(taken)) > MAX_ROWS:
                raise UsageError(
                    f"{path} has over {MAX_ROWS:,} rows whose state is {_STATE}, which is the "
                    "most that can be fitted. Delete the later ones."
                )
            yield np.array([_numbers(path, line, cells, places) for line, cells in taken])


def _unbroken(path: Path, series: Floats, period: float) -> list[Floats]:
    """Split a series wherever its clock jumps."""
    gaps = np.diff(series[:, 0])
    if gaps.size and not ((gaps > 0).mean() > 0.9 and 0.75 < np.median(gaps) / period < 1.5):
        raise UsageError(
            f"The times in {path} do not rise by the {period:g} s of the bundle's control period. "
            "If a spreadsheet has rounded, sorted or thinned them, use the log as run.py wrote it."
        )
    is_jump = (gaps < -period) | (gaps > period + _LONGEST_STALL)
    return np.split(series, 1 + np.flatnonzero(is_jump))


def read_log(path: Path, joints: Sequence[str], period: float) -> Recording:
    names = ["time", *_IMU, *(f"{kind}/{joint}" for kind in _BY_JOINT for joint in joints)]
    parts = [part for series in _series(path, names) for part in _unbroken(path, series, period)]
    if not parts:
        raise UsageError(
            f"{path} has no row whose state is {_STATE}. Hang the robot by its base, and record "
            "a log with `run.py --excite`."
        )
    spans = [part[-1, 0] - part[0, 0] for part in parts]
    if max(spans) < _LEAST_SECONDS:
        raise UsageError(
            f"{path} has only {max(spans):.1f} s of excitation without a break, and a fit "
            f"needs {_LEAST_SECONDS:g}. Let `run.py --excite` run to its end."
        )
    parts = [part for part, span in zip(parts, spans, strict=True) if span >= _LEAST_SECONDS]
    ends = np.cumsum([len(part) for part in parts]).tolist()
    times, gyro, gravity, by_joint = np.split(np.concatenate(parts), [1, 4, 7], axis=1)
    if not 0.9 < np.median(np.linalg.norm(gravity, axis=1)) < 1.1:
        raise UsageError(f"The columns gravity/x, y and z of {path} are not a unit vector.")
    stretches = list(map(slice, [0, *ends], ends))
    return Recording(times[:, 0], stretches, gyro, gravity, *np.split(by_joint, len(_BY_JOINT), 1))
