"""Figures that sum up a curve, and confidence intervals over seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from sf_brax.tools.inspection.events import Floats, Series


@dataclass(frozen=True)
class Point:
    value: float
    step: int


@dataclass(frozen=True)
class Summary:
    """A curve's figures. `start` and `end` are as written; the others are of its finite points."""

    start: Point
    end: Point
    peak: Point | None
    min: Point | None
    tail_mean: float | None
    n: int
    non_finite: int


@dataclass(frozen=True)
class Interval:
    """A mean and its 95% confidence interval, which takes at least two samples."""

    mean: float
    low: float | None
    high: float | None
    n: int


def tail(series: Series) -> Series:
    """Return the last tenth of the points, rounded up."""
    return series.where(slice(-math.ceil(len(series) / 10), None))


def tail_mean(series: Series) -> float | None:
    values = tail(series).finite.values
    return float(values.mean()) if len(values) else None


def summarise(series: Series) -> Summary:
    def point(among: Series, index: int | np.intp) -> Point:
        return Point(float(among.values[index]), int(among.steps[index]))

    finite = series.finite
    peak = point(finite, finite.values.argmax()) if finite else None
    least = point(finite, finite.values.argmin()) if finite else None
    ends = point(series, 0), point(series, -1)
    return Summary(*ends, peak, least, tail_mean(series), len(series), len(series) - len(finite))


def windows(series: Series, count: int) -> list[Series]:
    """Cut a series into at most `count` stretches with as many points each, give or take one."""
    bounds = np.linspace(0, len(series), min(count, len(series)) + 1).round().astype(int)
    return [series.where(slice(bounds[i], bounds[i + 1])) for i in range(len(bounds) - 1)]


def t_quantile(freedom: npt.ArrayLike) -> Floats:
    """Return how many standard errors a two-sided 95% interval reaches, by Student's t."""
    from scipy.special import stdtrit  # slow, and only sweeps need it

    return np.asarray(stdtrit(freedom, 0.975))


def interval(samples: Sequence[float]) -> Interval:
    mean, n = float(np.mean(samples)), len(samples)
    if n < 2:
        return Interval(mean, None, None, n)
    reach = float(t_quantile(n - 1) * np.std(samples, ddof=1) / math.sqrt(n))
    return Interval(mean, mean - reach, mean + reach, n)


def difference(first: Sequence[float], second: Sequence[float]) -> Interval:
    """Return the first mean less the second, with Welch's interval: the variances may differ."""
    mean, counts = float(np.mean(first) - np.mean(second)), np.array([len(first), len(second)])
    if counts.min() < 2:
        return Interval(mean, None, None, int(counts.sum()))
    squared_errors = np.array([np.var(first, ddof=1), np.var(second, ddof=1)]) / counts
    reach = 0.0
    if total := squared_errors.sum():
        freedom = 1 / ((squared_errors / total) ** 2 / (counts - 1)).sum()
        reach = float(t_quantile(freedom) * math.sqrt(total))
    return Interval(mean, mean - reach, mean + reach, int(counts.sum()))
