"""Progress in words: Sample Factory's log lines, and the bar for a terminal."""

import math
from collections.abc import Sequence

from sf_brax.config.settings import RunSettings
from sf_brax.runs.progress import WINDOWS, ProgressMeter

Meters = Sequence[ProgressMeter]  # by policy
_SHORTEST_BAR, _LONGEST_BAR = 8, 40


def _fps(meters: Meters, window: float) -> float:
    return sum(meter.shown_rates(window)[0] for meter in meters)


def report(meters: Meters) -> list[str]:
    latest = [meter.last for meter in meters]
    fps = ", ".join(f"{window} sec: {_fps(meters, window):.1f}" for window in WINDOWS)
    throughput = ", ".join(f"{k}: {meter.shown_rates()[1]:.1f}" for k, meter in enumerate(meters))
    lag = "(min: {:.1f}, avg: {:.1f}, max: {:.1f})".format(*latest[0].lag)
    lines = [
        f"Fps is ({fps}). Total num frames: {sum(last.env_steps for last in latest)}. Throughput: "
        f"{throughput}. Samples: {sum(last.samples for last in latest)}. Policy #0 lag: {lag}"
    ]
    rewards = [
        (k, f"{last.reward:.3f}") for k, last in enumerate(latest) if last.reward is not None
    ]
    return [*lines, f"Avg episode reward: {rewards}"] if rewards else lines


def collected(meters: Meters) -> str:
    frames, seconds = zip(*(meter.totals() for meter in meters), strict=True)
    fps = sum(frames) / max(seconds) if max(seconds) > 0 else 0.0
    totals = {policy: meter.last.env_steps for policy, meter in enumerate(meters)}
    return f"Collected {totals}, FPS: {fps:.1f}"


def _short(number: float) -> str:
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= 0.9995 * size:
            return f"{number / size:.3g}{unit}"
    return "?" if math.isnan(number) else f"{number:.0f}"


def clock(seconds: float) -> str:
    if not seconds < 1000 * 3600:
        return "?"
    minutes, rest = divmod(max(round(seconds), 0), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{rest:02d}"


def bar(meters: Meters, run: RunSettings, width: int) -> str:
    """Draw the bar for the nearer of the two limits. The reward is the best policy's."""
    goal = max(run.train_for_env_steps, 1)
    frames, total = sum(min(meter.last.env_steps, goal) for meter in meters), goal * len(meters)
    fps, seconds = _fps(meters, WINDOWS[1]), max(meter.training_seconds() for meter in meters)
    left = min((total - frames) / fps if fps > 0 else math.inf, run.train_for_seconds - seconds)
    share = min(max(frames / total, seconds / run.train_for_seconds), 1)
    rewards = [meter.last.reward for meter in meters if meter.last.reward is not None]
    reward = f"{max(rewards):.1f}" if rewards else "?"
    speed = _short(_fps(meters, WINDOWS[0]) or math.nan)
    text = (
        f"{_short(frames)}/{_short(total)} frames, {speed} FPS, reward {reward}, {clock(left)} left"
    )
    return drawn(share, text, width)


def drawn(share: float, text: str, width: int) -> str:
    """Return the percentage, as much of a bar as there is room for, and the text."""
    size = min(width - len(text) - len("100% [] "), _LONGEST_BAR)
    filled = f"[{'#' * int(share * size):-<{size}}] " if size >= _SHORTEST_BAR else ""
    return f"{int(100 * share):3d}% {filled}{text}"[:width]
