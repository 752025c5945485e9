"""Errors that end in one message instead of a traceback."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """Something that the user can fix. The message names the cause and the fix."""


def suggestion(word: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence with the known name nearest to `word`, or nothing if none is near."""
    names = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), names, n=1, cutoff=0.6)
    return f" Did you mean {prefix}{names[nearest[0]]}?" if nearest else ""


class TrainingError(RuntimeError):
    """A run failed after it had started. Its checkpoints are kept."""


class NumbersError(ArithmeticError):
    """Training keeps producing NaNs, so a restart would only repeat them."""


class RankLost(ConnectionError):
    """Another rank of the run does not answer."""


class KernelMismatch(Exception):
    """An env's kernel did not load, or does not reproduce Brax on this machine."""
