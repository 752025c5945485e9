"""The live view's figures, gathered from the outcome of each step of its one agent."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sf_brax.envs.shape import ENDINGS, METRICS, EnvShape, Outcome
from sf_brax.tasks import gauges
from sf_brax.tools.viewing.parts import Floats

log = logging.getLogger(__name__)
_TERM = "reward/"


class Table(NamedTuple):
    name: str  # of its element on the page
    header: tuple[str, ...]
    rows: list[tuple[str, *tuple[float | None, ...]]]  # `None` is not measured yet
    number_format: str = ".3g"


def _failure(shape: EnvShape, terminations: Sequence[str] | None) -> str:
    """Say what a termination means. An arm that loses its cube has not fallen."""
    if terminations is None:
        return "The robot fell" if shape.command_seconds else "The robot fell or failed"
    if list(terminations) == ["fell"]:
        return "The robot fell"
    return "The termination " + " or ".join(f'"{name}"' for name in terminations) + " fired"


class Readings:
    def __init__(
        self, shape: EnvShape, step_seconds: float, terminations: Sequence[str] | None
    ) -> None:
        """Only a task names its `terminations`, and is known to give its reward terms as rates."""
        self._shape, self._step_seconds = shape, step_seconds
        self._is_task, self._failure = terminations is not None, _failure(shape, terminations)
        self._measured = [shape.metrics.index(figure.name) for figure in shape.figures]
        self._before: list[float | None] = [None] * len(shape.figures)  # of the last whole episode
        self._failures, self.fall = 0, ""
        self.restart()

    def restart(self) -> None:
        """Forget the episode so far."""
        self._steps = 0
        self._recent: list[tuple[Floats, Floats]] = []  # since the figures were last taken
        self._means: list[float | None] = [None] * self._shape.outcome_rows
        self.velocity: list[float | None] = [None] * 3
        self._sums, self._peaks, self._last = np.zeros((3, len(self._measured)))

    @property
    def seconds(self) -> float:
        return self._steps * self._step_seconds

    def add(self, outcome: Floats, velocity: Floats) -> None:
        """Note a step. `velocity` is empty if the env follows no command."""
        self._recent.append((outcome, velocity))
        self._last = outcome[METRICS][self._measured].astype(np.float64)
        self._peaks = np.maximum(self._peaks, self._last) if self._steps else self._last
        self._sums = self._sums * bool(self._steps) + self._last
        self._steps += 1
        if outcome[Outcome.DIVERGED]:
            self._report("The physics blew up")
        elif outcome[Outcome.TERMINATED]:
            self._report(self._failure)
        if outcome[ENDINGS].any():
            self._before, self._steps = self._so_far(), 0

    def _report(self, what: str) -> None:
        self._failures += 1
        self.fall = (
            f"{what} {self.seconds:.1f} s into an episode. Failures so far: {self._failures}."
        )
        log.info("%s", self.fall)

    def _so_far(self) -> list[float | None]:
        over = {"mean": self._sums / max(self._steps, 1), "last": self._last, "max": self._peaks}
        figures = enumerate(self._shape.figures)
        return [float(over[figure.over][k]) if self._steps else None for k, figure in figures]

    def take_means(self) -> None:
        """Average the steps since the last call. Without any, as in a pause, the means stay."""
        if self._recent:
            outcomes, velocities = zip(*self._recent, strict=True)
            self._means = np.mean(outcomes, 0).tolist()
            self.velocity = np.mean(velocities, 0).tolist()
            self._recent.clear()

    def tables(self) -> list[Table]:
        figures, reward = self._shape.figures, self._means[Outcome.REWARD]
        labels = [f"{x.name}, {x.unit}" if x.unit else x.name for x in figures]
        metrics = dict(zip(self._shape.metrics, self._means[METRICS], strict=True))
        rates = {"total": None if reward is None else reward / self._step_seconds}
        for name in [x for x in metrics if self._is_task and x.startswith(_TERM)]:
            rates[name.removeprefix(_TERM)] = metrics.pop(name)
        for figure in figures:
            del metrics[figure.name]
        others = [(k, x) for k, x in metrics.items() if not k.startswith(gauges.PREFIX)]
        return [
            Table(
                "measures",
                ("Measure", "This episode", "Last episode"),
                list(zip(labels, self._so_far(), self._before, strict=True)),
            ),
            Table(
                "terms",
                ("Reward", "Per second", "Per step"),
                [(k, x, None if x is None else x * self._step_seconds) for k, x in rates.items()],
                "z.4f",
            ),
            Table("metrics", ("Metric", "Recent mean"), [*others]),
        ]
