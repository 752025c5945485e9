"""This module reads the manual's Markdown."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"


class Row(NamedTuple):
    line: int  # from 0
    cells: dict[str, str]  # by the column's heading


def rows_of(text: str) -> Iterator[Row]:
    """Yield the rows of every table."""
    headings: list[str] = []
    for number, line in enumerate(text.splitlines()):
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if not line.startswith("|"):
            headings = []
        elif not headings:
            headings = cells
        elif cells[0] != "---":
            yield Row(number, dict(zip(headings, cells, strict=True)))


def code_in(text: str) -> list[str]:
    return re.findall(r"`([^`]+)`", text)
