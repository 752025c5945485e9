"""An evaluation's figures with their 95% intervals, as JSON's values and as tables."""

import collections
import math
from typing import TYPE_CHECKING, Any

from sf_brax.tools.inspection.document import Table, as_markdown
from sf_brax.tools.inspection.statistics import Interval, interval
from sf_brax.tools.inspection.wording import number, some

if TYPE_CHECKING:
    from sf_brax.policy.measuring import Measured

VERSION = 1
_Z = 1.959964
_SUCCESS = "success"
_LABELS = {
    "falls": "falls, share of episodes",
    _SUCCESS: "success, share of episodes",
    "linear_error": "linear_error, m/s",
    "yaw_error": "yaw_error, rad/s",
}


def share(count: int, total: int) -> Interval:
    """Return Wilson's interval, which is not empty when the count is 0."""
    mean, weight = count / total, _Z**2 / total
    reach = _Z * math.sqrt(mean * (1 - mean) / total + weight / (4 * total))
    low, high = ((mean + weight / 2 + side * reach) / (1 + weight) for side in (-1, 1))
    return Interval(mean, min(max(low, 0), mean), max(min(high, 1), mean), total)


def figures(measured: "Measured") -> tuple[dict[str, Interval], dict[str, Interval]]:
    """Return our own figures, and the env's metrics."""
    ours = {"return": measured.returns, "episode_length": measured.lengths} | measured.errors
    main = {name: interval(values.tolist()) for name, values in ours.items() if len(values)}
    main["falls"] = share(int(measured.fell.sum()), len(measured.fell))
    for figure, values in measured.figures.items():
        is_share = figure.name == _SUCCESS
        count = int((values > 0).sum())
        main[figure.name] = share(count, len(values)) if is_share else interval(values.tolist())
    return main, {name: interval(values.tolist()) for name, values in measured.metrics.items()}


def _of_parts(measured: "Measured") -> list[dict[str, Any]]:
    """Return each clip's figures, and the seconds into it at which episodes failed."""
    count, found = len(measured.parts), []
    for turn, part in enumerate(measured.parts[: len(measured.returns)]):
        own = slice(turn, None, count)
        failures = measured.lengths[own][measured.fell[own]] * measured.step_seconds
        found.append(
            {
                "name": part.name,
                "seconds": round(part.seconds, 6),
                "episodes": len(measured.fell[own]),
            }
            | {x.name: float(values[own].mean()) for x, values in measured.figures.items()}
            | {"failures": sorted(failures.round(6).tolist())}
        )
    return found


def _when(seconds: list[float]) -> str:
    counts = collections.Counter(map(math.floor, seconds))
    return some([f"{count} in {at}-{at + 1} s" for at, count in counts.most_common()]) or "-"


def _parts_table(measured: "Measured") -> Table:
    names = ["seconds", "episodes", *(figure.name for figure in measured.figures)]
    rows = [
        [part["name"], *(number(part[name]) for name in names), _when(part["failures"])]
        for part in _of_parts(measured)
    ]
    return Table(("clip", *names, "failures"), rows)


def as_values(measured: "Measured") -> dict[str, Any]:
    main, metrics = figures(measured)
    every = main | {f"metrics/{name}": x for name, x in metrics.items()}
    return {
        "version": VERSION,
        **dict.fromkeys(("return", "episode_length", "falls", "linear_error", "yaw_error")),
        **{name: x.mean for name, x in main.items()},
        "episodes": len(measured.returns),
        "diverged": int(measured.diverged.sum()),
        "metrics": {name: x.mean for name, x in metrics.items()},
        **({"clips": _of_parts(measured)} if measured.parts else {}),
        "intervals": {
            name: None if x.low is None else [x.low, x.high] for name, x in every.items()
        },
    }


def as_text(measured: "Measured") -> str:
    main, metrics = figures(measured)
    labels = _LABELS | {x.name: f"{x.name}, {x.unit}" for x in measured.figures if x.unit}
    named = [(labels.get(name, name), x) for name, x in main.items()]
    named += [(f"{name}, per step", x) for name, x in metrics.items()]
    rows = [[name, *map(number, (x.mean, x.low, x.high)), str(x.n)] for name, x in named]
    whole = Table(("figure", "mean", "95% from", "to", "episodes"), rows)
    return as_markdown([whole, _parts_table(measured)] if measured.parts else [whole])
