"""This module reads a CSV file: the root's position, its xyzw quaternion, and the joints."""

import codecs
import csv
import re

import numpy as np

from sf_brax.clips.take import FROM_XYZW, BadClip, Take
from sf_brax.robots.skeleton import Floats

_FEWEST_COLUMNS = 8
_COUNTERS = ("", "frame", "frames", "index", "step", "unnamed: 0")
_PLAIN = str.maketrans({"\N{MINUS SIGN}": "-", "\N{NO-BREAK SPACE}": " ", "\x1a": None})
_CLOCKS = ("t", "time", "times", "timestamp", "seconds")


def lines_of(data: bytes) -> list[str]:
    """Return the lines that hold something."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_wide else "utf-8-sig", "replace").translate(_PLAIN)
    return [x for x in text.splitlines() if x.strip(',;| \t"')]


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


def _is_frame(cells: list[str]) -> bool:
    filled = [x.strip() for x in cells if x.strip()]
    is_numbered = filled == [str(k) for k in range(len(filled))]  # as pandas names columns
    return not is_numbered and 2 * sum(map(_is_number, filled)) > len(filled)


def _plain_rows(lines: list[str]) -> tuple[list[str], str | None]:
    """Return rows without quotes, decimal commas or empty ends, and their separator."""
    middle = lines[len(lines) // 2]
    separator = next((x for x in ";\t|," if x in middle.strip()), None)
    if separator and any('"' in x for x in lines):
        lines, separator = [";".join(x) for x in csv.reader(lines, delimiter=separator)], ";"
    if separator != ",":
        lines = [x.replace(",", ".") for x in lines]
    return [x.rstrip(f"{separator or ''} \t") for x in lines], separator


def _table(lines: list[str]) -> tuple[list[str], Floats]:
    """Return the header, which may be empty, and the numbers. Titles are passed over."""
    rows, separator = _plain_rows(lines or [""])
    start = next((k for k, x in enumerate(rows) if _is_frame(x.split(separator))), None)
    if start is None:
        raise BadClip("has no rows of numbers. Name a file with a row for each frame.")
    above = [[x.strip("# ") for x in row.split(separator)] for row in rows[:start]]
    header = next((x for x in above if len(x) >= _FEWEST_COLUMNS), [])
    rows = [x for x in rows[start:] if not x.startswith("#")]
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


def _without_unit(name: str) -> str:
    return re.sub(r"\s*[(\[]s[)\]]|_s$", "", name.lower())


def _root_columns(header: list[str]) -> list[int]:
    """Return those of the position and the wxyz quaternion, by their names if these tell."""
    words = [re.sub(r"[\W_]|root|base|pelvis", "", x.lower()) for x in header]
    patterns = [f"(p|t|pos|position)?{x}" for x in "xyz"]
    patterns += [f"(q|quat|quaternion|rot|rotation|ori|orientation){x}" for x in "wxyz"]
    found = [[k for k, word in enumerate(words) if re.fullmatch(x, word)] for x in patterns]
    if all(len(x) == 1 for x in found):
        return [x[0] for x in found]
    return list(range(7)) if words and words[3].endswith("w") else FROM_XYZW


def read_csv(lines: list[str]) -> Take:
    """A header may name the columns in any order, after some of frames or seconds."""
    (header, numbers), fps = _table(lines), 0.0
    while header and (name := _without_unit(header[0])) in (*_COUNTERS, *_CLOCKS):
        fps = rate_of(numbers[:, 0]) if name in _CLOCKS else fps
        header, numbers = header[1:], numbers[:, 1:]
    if numbers.shape[1] < _FEWEST_COLUMNS:
        raise BadClip(
            f"has {numbers.shape[1]} columns. It needs the root's x, y and z, its quaternion's x, "
            "y, z and w, and then the joints."
        )
    root = _root_columns(header)
    others = [k for k in range(numbers.shape[1]) if k not in root]
    names = tuple(header[k] for k in others) if header else ()
    stems = {re.sub(r"\d+", "", x) for x in names}  # joint_0, joint_1 and so on say nothing
    return Take(numbers[:, None, root], numbers[:, others], names if len(stems) > 1 else (), fps)
