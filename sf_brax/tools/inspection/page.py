"""A report as one HTML page that needs no other file and no network."""

import base64
import hashlib
import json
from importlib import resources
from typing import Any

import numpy as np

from sf_brax.errors import printable
from sf_brax.tools.inspection.charts import Chart, Line
from sf_brax.tools.inspection.document import as_html, elements
from sf_brax.tools.inspection.events import Floats
from sf_brax.tools.inspection.report import Report, plain

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'">
{title}
<style>{style}</style>
</head>
<body>
{heading}
{overview}
<section id="curves" hidden>
<h2>Curves</h2>
{bands}
<div id="controls">
<input id="filter" type="search" placeholder="Filter tags" aria-label="Filter tags">
<label>Smoothing <input id="smoothing" type="range" min="0" max="0.95"
  step="0.05" value="0"></label>
<span id="legend"></span>
</div>
</section>
<noscript><p>The curves need JavaScript.</p></noscript>
{details}
<div id="tooltip" hidden></div>
<script id="data" type="application/json">{data}</script>
<script>{script}</script>
</body>
</html>
"""


def _rounded(values: Floats) -> list[float]:
    return [float(f"{value:.6g}") for value in values]


def _line(line: Line) -> dict[str, Any]:
    has_band = np.any(line.low < line.high)
    band = {"low": _rounded(line.low), "high": _rounded(line.high)} if has_band else {}
    x = [round(step) for step in line.x]
    return {"name": printable(line.name), "x": x, "y": _rounded(line.y), **band}


def _chart(chart: Chart) -> dict[str, Any]:
    texts = {name: printable(getattr(chart, name)) for name in ("section", "tag", "unit")}
    return {
        **texts,
        "wholeBands": chart.whole_bands,
        "lines": [_line(line) for line in chart.lines],
    }


def as_page(report: Report) -> str:
    style, script = (
        resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
        for name in ("page.css", "page.js")
    )
    data = json.dumps(plain([_chart(chart) for chart in report.charts]), separators=(",", ":"))
    return _PAGE.format(
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        title=elements("title", report.title),
        style=style,
        heading=elements("h1", report.title),
        overview=as_html(report.overview),
        bands=elements("p", report.bands),
        details=as_html(report.details),
        data=data.replace("<", "\\u003c"),  # no text can close the script element
        script=script,
    )
