"""Signs that a policy earns its reward without doing its task."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from sf_brax.tools.inspection.curricula import unweighted
from sf_brax.tools.inspection.events import Series
from sf_brax.tools.inspection.run import Run
from sf_brax.tools.inspection.statistics import tail_mean, windows
from sf_brax.tools.inspection.wording import number

_TERM = re.compile(r"env/reward[/_].+|Episode(/rew_|_Reward/|/reward/).+")
_LEAST_POINTS, _PARTS = 10, 10
_UNTRAINED_POINTS = 3
_STALLED, _CLIMBED = 0.8, 1.25  # a term's gain over the untrained policy's, and the reward's factor
_AT_CLAMP = 0.2


def reward_terms(tags: Iterable[str]) -> list[str]:
    return sorted(filter(_TERM.fullmatch, tags))


def _levels(curve: Series) -> list[float]:
    return [float(part.values.mean()) for part in windows(curve, _PARTS)]


def stalled_tracking(run: Run) -> Iterator[str]:
    """Judge only the terms per step, since those per episode grow with its length alone."""
    reward = run.curve(*run.trainer.reward)
    if not reward or len(reward) < _LEAST_POINTS:
        return
    first, last = np.array(_levels(reward))[[0, -1]]
    if last - first <= (_CLIMBED - 1) * abs(first):
        return
    for tag in reward_terms(run.events.series):
        curve = unweighted(run, tag) if tag.startswith("env/") and "track" in tag else None
        if not curve or len(curve) < _LEAST_POINTS:
            continue
        start, end = float(curve.values[:_UNTRAINED_POINTS].mean()), _levels(curve)[-1]
        if start > 0 and end < (1 + _STALLED) * start:
            yield (
                f"The reward rose from {number(first)} to {number(last)}, but {tag} only went from "
                f"{number(start)} to {number(end)}. The policy may earn the other terms and ignore "
                "its command. Check with sf_brax.evaluate --command, and try more exploration or a "
                "larger weight."
            )


def clamped_actions(run: Run) -> Iterator[str]:
    curve = run.curve("train/actions_at_clamp_max")
    if curve and run.config.get("clamp_actions") and (share := tail_mean(curve) or 0) > _AT_CLAMP:
        yield (
            f"One action's mean is beyond its clamp in {share:.0%} of the steps, where it gets no "
            "gradient and its noise is free. --continuous_tanh_scale=1 keeps means inside."
        )
