"""This module reads a CSV file: the root's position, its xyzw quaternion, and the joints."""

import codecs
import re

import numpy as np

from sf_brax.clips.take import FROM_XYZW, BadClip, Take
from sf_brax.robots.skeleton import Floats

_COUNTERS = ("", "frame", "frames", "index", "step", "unnamed: 0")
_CLOCKS = ("t", "time", "times", "timestamp", "seconds")


def lines_of(data: bytes) -> list[str]:
    """Return the lines that hold something, without quotes."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_wide else "utf-8-sig", "replace").replace('"', "")
    lines = [x for x in text.splitlines() if x.strip(",; \t\x1a")]
    return lines[1:] if lines and lines[0].lower().startswith("sep=") else lines


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def _first_fault(rows: list[str], separator: str | None) -> str:
    width = len(rows[0].split(separator))
    for number, row in enumerate(rows, 1):
        if len(cells := row.split(separator)) != width:
            return f"has {len(cells)} columns in frame {number}, and {width} in the first"
        for column, cell in enumerate(cells, 1):
            if not _is_number(cell):
                return f"has {cell[:20]!r} for a number in frame {number}, column {column}"
    return "is no table of numbers"


def _table(lines: list[str]) -> tuple[list[str], Floats]:
    """Return the header, which may be empty, and the numbers."""
    comments = [x.lstrip("# ") for x in lines if x.startswith("#")]
    if not (rows := [x for x in lines if not x.startswith("#")]):
        raise BadClip("is empty. Name a file with a row for each frame.")
    separator = next((x for x in ";\t," if x in rows[-1].strip()), None)
    if separator != ",":
        rows = [x.replace(",", ".") for x in rows]
    rows = [x.rstrip(f"{separator or ''} \t") for x in rows]
    first = [x.strip() for x in rows[0].split(separator)]
    counted = [x for x in first if x]
    is_numbered = counted == [str(k) for k in range(len(counted))]  # as pandas names columns
    if is_numbered or 2 * sum(map(_is_number, first)) < len(first):
        header, rows = first, rows[1:]
    else:
        header = [x.strip() for x in comments[-1].split(separator)] if comments else []
        header = header if len(header) == len(first) else []
    if not rows:
        raise BadClip("has no rows of numbers. Name a file with a row for each frame.")
    try:
        numbers = np.loadtxt(rows, delimiter=separator, ndmin=2)
    except ValueError:
        raise BadClip(f"{_first_fault(rows, separator)}. Correct the file.") from None
    if header and len(header) != numbers.shape[1]:
        raise BadClip(
            f"has {len(header)} names in its header, and {numbers.shape[1]} columns. Correct it."
        )
    return header, numbers


def rate_of(times: Floats) -> float:
    """Return the rate of frames that have these times, in seconds."""
    steps = np.diff(times)
    if not (len(steps) and steps.min() > 0 and np.ptp(steps) < 0.5 * steps.mean()):
        raise BadClip("has times that do not rise evenly. Resample it at one rate.")
    return round(float(1 / steps.mean()), 3)


def read_csv(lines: list[str]) -> Take:
    """A header may name the joints, put w first, and begin with columns of frames or seconds."""
    (header, numbers), fps = _table(lines), 0.0
    while header and (name := re.sub(r"\s*[(\[]s[)\]]|_s$", "", header[0].lower())) in (
        *_COUNTERS,
        *_CLOCKS,
    ):
        fps = rate_of(numbers[:, 0]) if name in _CLOCKS else fps
        header, numbers = header[1:], numbers[:, 1:]
    if numbers.shape[1] < 8:
        raise BadClip(
            f"has {numbers.shape[1]} columns. It needs the root's x, y and z, its quaternion's x, "
            "y, z and w, and then the joints."
        )
    is_wxyz = bool(header and re.search(r"w$|^w[^a-z]", header[3].lower()))
    root = numbers[:, :7] if is_wxyz else numbers[:, FROM_XYZW]
    stems = {re.sub(r"\d+", "", x) for x in header[7:]}  # joint_0, joint_1 and so on say nothing
    return Take(root[:, None], numbers[:, 7:], tuple(header[7:]) if len(stems) > 1 else (), fps)
