"""One policy's frame rates. Start-up is left out of every rate."""

import collections
import dataclasses
import math
import time

from sf_brax.runs.formats import UpdateReport

WINDOWS = (10, 60, 300)


class ProgressMeter:
    """Rates are measured between the ends of updates, so they do not jitter with the batch size."""

    def __init__(self, env_steps: int) -> None:
        self.last = UpdateReport(math.nan, env_steps, env_steps, (-1.0, -1.0, -1.0), None)
        self._history: collections.deque[UpdateReport] = collections.deque()
        self._origin: UpdateReport | None = None  # where the current generation's clock starts
        self._began: float | None = None
        self._ended = False
        self._earlier_frames, self._earlier_seconds, self._seconds_before = 0, 0.0, 0.0

    def begin(self) -> None:
        """Start the clock, now that all workers are ready."""
        self._began = time.monotonic()
        self._origin = UpdateReport(
            self._began, self.last.env_steps, self.last.samples, self.last.lag, None
        )

    def update(self, progress: UpdateReport) -> None:
        if progress.env_steps > self.last.env_steps:
            if len(self._history) == 1:  # the first update warms caches and captures graphs
                self._origin = self._history[0]
            self._history.append(progress)
            self.last = progress
        while len(self._history) > 2 and progress.time - self._history[1].time > WINDOWS[-1]:
            self._history.popleft()

    def rewind(self, env_steps: int) -> None:
        """Go back to the earlier frame from which the workers are being replaced."""
        self._earlier_frames, self._earlier_seconds = self.totals()
        self._seconds_before = self.training_seconds()
        self.last = dataclasses.replace(
            self.last, time=math.nan, env_steps=env_steps, samples=env_steps
        )
        self._history.clear()
        self._origin = self._began = None

    def end(self) -> None:
        self.rewind(self.last.env_steps)
        self._ended = True

    @property
    def is_running(self) -> bool:
        return self._began is not None

    def training_seconds(self) -> float:
        return self._seconds_before + (0 if self._began is None else time.monotonic() - self._began)

    def totals(self) -> tuple[int, float]:
        """Return the frames and the seconds behind the run's mean rate."""
        if not (self._origin and self._history):
            return self._earlier_frames, self._earlier_seconds
        frames, seconds = (
            self.last.env_steps - self._origin.env_steps,
            self.last.time - self._origin.time,
        )
        return self._earlier_frames + frames, self._earlier_seconds + seconds

    def shown_rates(self, window: float = WINDOWS[0]) -> tuple[float, float]:
        """Return rates that are never NaN: until a second update ends, the first one's, or 0."""
        rates = self.rates(window)
        if not math.isnan(rates[0]):
            return rates
        if not (self._origin and self._history and self.last.time > self._origin.time):
            return 0.0, 0.0
        seconds = self.last.time - self._origin.time
        frames = self.last.env_steps - self._origin.env_steps
        return frames / seconds, (self.last.samples - self._origin.samples) / seconds

    def rates(self, window: float = WINDOWS[0]) -> tuple[float, float]:
        """Return the frames trained on, and the frames collected, per second."""
        earlier = list(self._history)[:-1]
        if not earlier:
            return (0.0, 0.0) if self._ended else (math.nan, math.nan)
        first = next((p for p in earlier if self.last.time - p.time <= window), earlier[-1])
        # A run that has stalled must not go on showing its old speed.
        overdue = time.monotonic() - self.last.time - 2 * (self.last.time - earlier[-1].time) - 1
        seconds = self.last.time - first.time + max(overdue, 0)
        return (self.last.env_steps - first.env_steps) / seconds, (
            self.last.samples - first.samples
        ) / seconds
