"""A report as headings, lists and tables of plain text, and those as Markdown or HTML."""

import html
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sf_brax.errors import printable

_MARKDOWN = re.compile(r"[\\`*<|~]|\](?=[(\[:])|&(?=#?\w+;)")
_EMPHASIS = re.compile(r"(?<![^\W_])_.*_(?![^\W_])")  # other underscores stay, for copying names


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


Block = Heading | Bullets | Table | str


def _markdown_text(text: str) -> str:
    escaped = _MARKDOWN.sub(r"\\\g<0>", printable(text))
    escaped = _EMPHASIS.sub(lambda match: match[0].replace("_", r"\_"), escaped)
    return re.sub(r"^(\d+(?=[.)] )|(?=[#>]|[+-] |--))", r"\1\\", escaped)  # would open a block


def _markdown_table(table: Table) -> str:
    header, *rows = [[*map(_markdown_text, row)] for row in (table.header, *table.rows)]
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _markdown(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {_markdown_text(text)}"
        case Bullets(items):
            return "\n".join(f"- {_markdown_text(item)}" for item in items)
        case Table():
            return _markdown_table(block)
    return _markdown_text(block)


def as_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_markdown, blocks))


def elements(name: str, *texts: str) -> str:
    return "".join(f"<{name}>{html.escape(printable(text))}</{name}>" for text in texts)


def _html(block: Block) -> str:
    match block:
        case Heading(text, level):
            return elements(f"h{level}", text)
        case Bullets(items):
            return f"<ul>{elements('li', *items)}</ul>"
        case Table(header, rows):
            lines = [elements("th", *header), *(elements("td", *row) for row in rows)]
            body = "\n".join(f"<tr>{line}</tr>" for line in lines)
            return f'<div class="table"><table>{body}</table></div>'
    return elements("p", block)


def as_html(blocks: Iterable[Block]) -> str:
    return "\n".join(map(_html, blocks))
