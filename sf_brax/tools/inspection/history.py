"""A run's restarts, its end and where its time went, as `sf_log.txt` tells them."""

import re
from dataclasses import dataclass

_PREFIX = r"^\[[^\]\n]*\]\[\d+\] "
_START = re.compile(rf"{_PREFIX}(?:Training in |Saving configuration to )", re.MULTILINE)
_RESTART = re.compile(r"\] Restarting the workers from frame (\d+)")
_CAUSE = re.compile(
    rf"{_PREFIX}(.*(?:was killed by|exited unexpectedly|No heartbeat|failed:|out of memory).*)",
    re.MULTILINE,
)
_FAILURE = re.compile(rf"{_PREFIX}(?:Training failed\. |(?=No heartbeat for))(.*)", re.MULTILINE)
_PROFILE = re.compile(r"\] (.+) profile tree view:((?:\n[^\[\n].*)*)")
_TIMING = re.compile(r"(\w+): (\d+\.\d+)")


@dataclass(frozen=True)
class History:
    restarts: list[tuple[int, str]]  # the frame that the workers went back to, and why
    failure: str | None  # what ended the last start, if it failed
    profiles: dict[str, dict[str, float]]  # seconds by component and part, of the last start


def read_history(log: str, restarts_itself: bool) -> History:
    """A trainer that restarts its workers has not failed just because one of them went silent."""
    restarts, since = [], 0
    for match in _RESTART.finditer(log):
        causes = _CAUSE.findall(log, max(since, match.start() - 20_000), match.start())
        restarts.append((int(match[1]), causes[-1].rstrip(":.") if causes else ""))
        since = match.end()
    last = log[max((match.start() for match in _START.finditer(log)), default=0) :]
    failures = [
        match[1]
        for match in _FAILURE.finditer(last)
        if "Training failed" in match[0] or not restarts_itself
    ]
    profiles = {
        title: {part: float(seconds) for part, seconds in _TIMING.findall(tree)}
        for title, tree in _PROFILE.findall(last)
    }
    return History(restarts, failures[-1] if failures else None, profiles)
