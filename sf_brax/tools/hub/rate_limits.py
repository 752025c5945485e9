"""The time that the Hub asks a client to wait when it answers 429."""

import re
from collections.abc import Mapping

LONGEST_WAIT = 3600.0  # its longest window, that of commits
_UNSTATED = 60.0
_SECONDS = {"second": 1, "minute": 60, "hour": 3600}


def wait_asked(headers: Mapping[str, str], message: str) -> float:
    """Return the wait in seconds. `headers` ignores case, and `message` is the Hub's own."""
    waits = re.findall(r"^\s*(\d{1,9})\s*$", headers.get("retry-after", ""))
    # Every answer has this header. It is the cause only if no request remains.
    waits += re.findall(r"\br\s*=\s*0\s*;\s*t\s*=\s*(\d{1,9})", headers.get("ratelimit", ""))
    # The limit on commits may be stated in words alone.
    said = re.findall(r"retry\D{1,40}(\d{1,9}) (second|minute|hour)", message, re.IGNORECASE)
    waits = waits or [int(number) * _SECONDS[unit.lower()] for number, unit in said]
    return min(max(map(float, waits), default=_UNSTATED), LONGEST_WAIT)
