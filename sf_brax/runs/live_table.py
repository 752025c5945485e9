"""On a terminal, a table above the bar shows how the policy is doing."""

import functools
import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sf_brax.config.settings import Config
from sf_brax.envs.shape import Figure
from sf_brax.errors import printable
from sf_brax.runs import measures
from sf_brax.runs.formats import UpdateReport
from sf_brax.tasks import gauges

_TERM = re.compile(r"env/reward[/_](.+)")
_GAP, _LONGEST_NAME, _MOST_COLUMNS = 3, 28, 6
_LEAST_VALUE = 6  # characters, so that the columns stay put as the numbers change


class Cell(NamedTuple):
    name: str
    value: str
    size: float = 0.0  # where rows are short, the largest cells stay


class Section(NamedTuple):
    title: str
    cells: tuple[Cell, ...]


def _number(value: float | None, unit: str = "") -> str:
    if value is None:
        return "-"
    text = f"{value:.0f}" if 100 <= abs(value) < 1e7 else f"{value + 0.0:.3g}"
    return f"{value:.3f} {unit}".rstrip() if 0 < abs(value) < 1 else f"{text} {unit}".rstrip()


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:z.0%}"


def _main_cells(
    last: UpdateReport, latest: Mapping[str, float], declared: Sequence[Figure]
) -> list[Cell]:
    cells = [Cell("return", _number(last.reward)), Cell("episode length", _number(last.length))]
    cells.append(Cell("falls", _share(latest.get(measures.FALLS))))
    for measure in declared:
        value = latest.get(measures.tag_of(measure))
        is_share = measures.is_success(measure.name)
        cells.append(
            Cell(measure.name, _share(value) if is_share else _number(value, measure.unit))
        )
    for tag, value in latest.items():
        group, _, name = tag.partition("/")
        if tag in gauges.TAGS:
            text = _number(value, gauges.UNITS[tag]) if tag in gauges.UNITS else _share(value)
            cells.append(Cell(name.replace("_", " "), text))
        elif group == "curriculum" and f"{tag}_max" in latest:
            cells.insert(3, Cell(f"curriculum {name}", _number(value)))
    return cells


def sections(
    last: UpdateReport,
    latest: Mapping[str, float],
    declared: Sequence[Figure],
    config: Config,
    policy: int,
) -> tuple[Section, ...]:
    """`latest` has the last value of each summary, and `declared` the task's measures."""
    whose = f"Policy {policy}, the best" if config.population.num_policies > 1 else "Episodes"
    terms = [(found[1], x) for tag, x in latest.items() if (found := _TERM.fullmatch(tag))]
    cells = (Cell(name, _number(value), abs(value)) for name, value in terms)
    title = "Reward terms, weighted, per second" if config.env.task else "Reward terms"
    return Section(whose, tuple(_main_cells(last, latest, declared))), Section(title, tuple(cells))


def _grid(section: Section, width: int, most_rows: int) -> tuple[str, Table]:
    """Return the title and the table. The cells run down as many columns as fit."""
    cells = [x._replace(name=printable(x.name), value=printable(x.value)) for x in section.cells]
    values = min(max(_LEAST_VALUE, *(cell_len(x.value) for x in cells)), width // 2)
    names = min(max(cell_len(x.name) for x in cells), _LONGEST_NAME, width - values - 1)
    columns = min(max((width + _GAP) // (names + 1 + values + _GAP), 1), _MOST_COLUMNS)
    rows = min(math.ceil(len(cells) / columns), most_rows)
    kept = sorted(range(len(cells)), key=lambda k: -cells[k].size)[: rows * columns]
    shown, table = [cells[k] for k in sorted(kept)], Table.grid()
    for column in range(columns):
        table.add_column(width=names + _GAP * bool(column), no_wrap=True, overflow="crop")
        table.add_column(width=1 + values, no_wrap=True, overflow="crop", justify="right")
    for row in range(rows):
        texts = [
            text
            for column, cell in enumerate(shown[row::rows])
            for text in (Text(" " * _GAP * bool(column) + cell.name), Text(cell.value, "bold"))
        ]
        table.add_row(*texts)
    part = f" ({len(shown)} of {len(cells)})" if len(shown) < len(cells) else ""
    return section.title + part, table


@functools.lru_cache(maxsize=1)
def drawn(parts: tuple[Section, ...], width: int, height: int) -> tuple[str, ...]:
    """Return at most `height` lines, none wider than `width`. Earlier sections have first claim."""
    console = Console(stderr=True, width=width, height=max(height, 1))
    with console.capture() as capture:
        for section in parts:
            if section.cells and height >= 2 and width >= 2 * _LEAST_VALUE:
                title, table = _grid(section, width, height - 1)
                heading = Text(f"-- {title} ".ljust(width, "-")[:width], "dim")
                console.print(heading, table, overflow="crop")
                height -= 1 + table.row_count
    return tuple(capture.get().splitlines())
