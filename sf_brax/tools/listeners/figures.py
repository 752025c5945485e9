"""The look that all diagnostic plots share. Only the plotting process imports this."""

import io
from collections.abc import Callable, Mapping
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#2b7bd6", "#e8772e", "#5f6b7a"
_STYLE: dict[Any, Any] = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 11,
    "axes.titley": 1.0,  # placing titles automatically costs a second pass over the ticks
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "text.parse_math": False,
}


def panels(title: str) -> tuple[Figure, Axes, Axes]:
    figure = Figure(figsize=(10, 4.4), dpi=100)
    figure.suptitle(title, fontweight="bold")
    figure.subplots_adjust(left=0.08, right=0.98, bottom=0.13, top=0.83, wspace=0.24)
    return figure, figure.add_subplot(121), figure.add_subplot(122)


def as_pngs(
    plots: Mapping[str, Callable[[Any, str], Figure]], sample: Any, subject: str
) -> dict[str, bytes]:
    """Draw PNG files by name. They look the same whatever the user's matplotlibrc says."""
    images = {}
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        for name, plot in plots.items():
            plot(sample, subject).savefig(file := io.BytesIO(), format="png")
            images[name] = file.getvalue()
    return images
