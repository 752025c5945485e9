"""The plots of one checkpoint. Only the plotting process imports this."""

import numpy as np
import numpy.typing as npt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from sf_brax.runs.formats import DiagnosticsBatch
from sf_brax.tools.listeners.figures import BLUE, GREY, ORANGE, as_pngs, panels

_SHOWN_ACTIONS = 1.5, 10.0  # the least and the most reach of the axis
Numbers = npt.NDArray[np.floating]


def _finite(*columns: Numbers) -> list[Numbers]:
    keep = np.isfinite(columns).all(0)
    return [column[keep].astype(np.float64) for column in columns]


def _say(text: str, *empty: Axes) -> None:
    for axes in empty:
        axes.text(0.5, 0.5, text, ha="center", color=GREY)
        axes.set_axis_off()


def _histogram(axes: Axes, values: Numbers) -> None:
    margin = max(1e-6 * np.abs(values).max(), 1e-6) if np.ptp(values) else 0.5 + abs(values[0]) / 20
    span = float(values.min() - margin), float(values.max() + margin)
    counts, edges = np.histogram(values, 30, span)
    axes.stairs(counts, edges, fill=True, color=BLUE)
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))


def returns_figure(sample: DiagnosticsBatch, subject: str) -> Figure:
    figure, spread, by_length = panels(f"Episode returns: {subject}")
    returns, lengths = _finite(sample.episode_returns, sample.episode_lengths)
    if not len(returns):
        _say("No episode has ended yet", spread, by_length)
        return figure
    _histogram(spread, returns)
    spread.axvline(float(returns.mean()), color=ORANGE)
    title = f"Latest {len(returns):,}: mean {returns.mean():.5g}, median {np.median(returns):.5g}"
    spread.set(title=title, xlabel="Return", ylabel="Episodes")
    by_length.plot(lengths, returns, ".", color=BLUE, alpha=0.6)
    by_length.set(title=f"Mean length {lengths.mean():,.0f}", xlabel="Length", ylabel="Return")
    return figure


def value_figure(sample: DiagnosticsBatch, subject: str) -> Figure:
    figure, against, errors = panels(f"Value against return: {subject}")
    values, returns = _finite(sample.values, sample.returns)
    if not len(returns):
        _say("No finite values", against, errors)
        return figure
    error, ends = values - returns, [returns.min(), returns.max()]
    explained = f"{1 - error.var() / returns.var():.3f}" if returns.var() else "undefined"
    against.plot(returns, values, ".", color=BLUE, alpha=0.25, markersize=4, markeredgewidth=0)
    against.plot(ends, ends, color=ORANGE, linewidth=1, label="A perfect critic")
    against.legend(loc="upper left")
    against.set(title=f"Explained variance {explained}", xlabel="Discounted return", ylabel="Value")
    _histogram(errors, error.clip(*np.quantile(error, [0.01, 0.99])))
    errors.axvline(0, color=ORANGE, linewidth=1)
    title = f"Mean error {error.mean():.3g}, standard deviation {error.std():.3g}"
    errors.set(title=title, xlabel="Value less return, with the outer 1% clipped", ylabel="Steps")
    return figure


def _choices_figure(sample: DiagnosticsBatch, subject: str) -> Figure:
    figure, commonest, spread = panels(f"Choices: {subject}")
    most, rows = max(sample.choices), np.nan_to_num(sample.actions).astype(int)
    shares = np.array([np.bincount(row.clip(0, most - 1), minlength=most) for row in rows])
    shares = shares / rows.shape[1]
    commonest.bar(np.arange(len(rows)), shares.max(1), color=BLUE)
    commonest.yaxis.set_major_formatter(PercentFormatter(1))
    commonest.set(
        title="The commonest choice", xlabel="Action", ylabel="Share of the steps", ylim=(0, 1)
    )
    spread.imshow(shares.T, "Blues", aspect="auto", origin="lower", vmin=0, interpolation="nearest")
    spread.set(title="Where they fall: darker is more often", xlabel="Action", ylabel="Choice")
    for axis in (commonest.xaxis, spread.xaxis, spread.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


def saturation_figure(sample: DiagnosticsBatch, subject: str) -> Figure:
    if sample.choices:
        return _choices_figure(sample, subject)
    figure, shares, spread = panels(f"Action saturation: {subject}")
    if not sample.actions.size:
        _say("No actions", shares, spread)
        return figure
    low, high = (sample.actions <= -1).mean(1), (sample.actions >= 1).mean(1)
    indices = np.arange(len(low))
    shares.bar(indices, low, color=BLUE, label="At or below -1")
    shares.bar(indices, high, bottom=low, color=ORANGE, label="At or above 1")
    shares.legend(loc="upper right", ncols=2)
    shares.yaxis.set_major_formatter(PercentFormatter(1))
    title = f"{(low + high).mean():.0%} of the actions are at a limit"
    shares.set(title=title, xlabel="Action", ylabel="Share of the steps", ylim=(0, 1.12))
    reach = np.clip(np.quantile(np.abs(np.nan_to_num(sample.actions)), 0.995), *_SHOWN_ACTIONS)
    limits = -float(reach), float(reach)
    counts = [np.histogram(row.clip(*limits), 40, limits)[0] for row in sample.actions]
    shades = np.sqrt(np.transpose(counts))  # a pile in one bin must not bleach the others
    extent = (-0.5, len(low) - 0.5, *limits)
    spread.imshow(
        shades, "Blues", aspect="auto", origin="lower", extent=extent, interpolation="nearest"
    )
    spread.hlines([-1, 1], *extent[:2], color=ORANGE, linewidth=1)
    spread.set(title="Where they fall: darker is more often", xlabel="Action", ylabel="As sampled")
    for axes in (shares, spread):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


_FIGURES = {
    "returns.png": returns_figure,
    "value_vs_return.png": value_figure,
    "action_saturation.png": saturation_figure,
}


class Plotter:
    def draw(self, sample: DiagnosticsBatch, subject: str) -> dict[str, bytes]:
        return as_pngs(_FIGURES, sample, subject)
