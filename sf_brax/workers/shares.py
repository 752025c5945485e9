"""A meter turns running totals of seconds into shares of the time between two reports."""

import time
from collections.abc import Mapping


class ShareMeter:
    def __init__(self) -> None:
        self._last: tuple[float, Mapping[str, float]] | None = None

    def since_last(self, totals: Mapping[str, float]) -> dict[str, float]:
        """The first call returns nothing, so that start-up is left out."""
        last, now = self._last, time.perf_counter()
        self._last = now, totals
        if last is None:
            return {}
        then, before = last
        return {tag: min((totals[tag] - before[tag]) / (now - then), 1.0) for tag in totals}
