"""Curves cut down to what a page can draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sf_brax.tools.inspection.events import Floats, Series
from sf_brax.tools.inspection.statistics import t_quantile

_POINTS, _SWEEP_POINTS = 400, 150


@dataclass(frozen=True)
class Line:
    """A NaN in `y` is a gap. The band from `low` to `high` is absent where they are NaN."""

    name: str
    x: Floats
    y: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True)
class Chart:
    section: str
    tag: str
    unit: str  # of x
    lines: list[Line]
    whole_bands: bool = True  # whether the y axis must hold them


def thinned(name: str, series: Series, points: int = _POINTS) -> Line:
    """Neighbours are merged into their mean, and the band is their range, so no spike is lost."""
    starts = np.unique(np.linspace(0, len(series), points, endpoint=False).astype(int))
    finite, sizes = np.isfinite(series.values), np.diff(starts, append=len(series))
    values = np.where(finite, series.values, np.nan)
    with np.errstate(invalid="ignore", over="ignore"):
        mean = np.add.reduceat(np.nan_to_num(values), starts) / np.add.reduceat(1 * finite, starts)
    x = np.add.reduceat(series.steps.astype(float), starts) / sizes
    return Line(name, x, mean, np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts))


def averaged(name: str, seeds: Sequence[Series]) -> Line:
    """Return the mean of the seeds that reach each step, and its 95% confidence interval."""
    lines = [thinned(name, series, _SWEEP_POINTS) for series in seeds]
    first, last = min(line.x[0] for line in lines), max(line.x[-1] for line in lines)
    x = np.unique(np.linspace(first, last, min(_SWEEP_POINTS, max(map(len, seeds)))))
    slack = (last - first) / 50  # summaries go by the clock, so seeds begin and end a little apart
    reached = np.array([(line.x[0] - slack <= x) & (x <= line.x[-1] + slack) for line in lines])
    table = np.where(reached, [np.interp(x, line.x, line.y) for line in lines], np.nan)
    count = np.isfinite(table).sum(0)
    with np.errstate(all="ignore"):  # fewer than two seeds give NaN
        mean = np.nansum(table, 0) / count
        error = np.sqrt(np.nansum((table - mean) ** 2, 0) / (count - 1) / count)
    reach = t_quantile(count - 1) * error
    return Line(name, x, mean, mean - reach, mean + reach)


def run_charts(
    tags: Sequence[str], main: Sequence[str], unit: str, named: Mapping[str, Mapping[str, Series]]
) -> list[Chart]:
    """Make a chart per tag, with a line for each of `named`. Tags beyond `main` go by prefix."""
    return [
        Chart(
            "" if tag in main else tag.partition("/")[0] if "/" in tag else "other",
            tag,
            "second" if tag.endswith("/time") else unit,
            [thinned(name, series[tag]) for name, series in named.items() if tag in series],
        )
        for tag in tags
    ]
