"""Errors that end in one message instead of a traceback."""

import difflib
from collections.abc import Iterable, Sequence


class UsageError(ValueError):
    """The user can fix this error. Its message names the cause and the fix."""


def suggestion(word: str, known: Iterable[str], prefix: str = "") -> str:
    """Return a sentence with the known name nearest to `word`, or nothing if none is near."""
    names = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), names, n=1, cutoff=0.6)
    return f" Did you mean {prefix}{names[nearest[0]]}?" if nearest else ""


def first_few(items: Sequence[str], separator: str = ", ") -> str:
    """Join items for a message, and only count those after the fifth."""
    more = [f"and {len(items) - 5} more"] if items[5:] else []
    return separator.join([*items[:5], *more])


class TrainingError(RuntimeError):
    """A run failed after it had started. Its checkpoints are kept."""


class NumbersError(ArithmeticError):
    """Training keeps producing NaNs, so a restart would only repeat them."""


class RankLost(ConnectionError):
    """Another rank of the run does not answer."""


class KernelMismatch(Exception):
    """An env's kernel did not load, or does not reproduce Brax on this machine."""


class Failed(Exception):
    """Something beside the run did not work. Its text is a whole sentence.

    `passing` causes, such as a network that is down, may be gone at the next try.
    `wait` is the seconds until a rate limit is over, if that is the cause.
    """

    def __init__(self, text: str, passing: bool = False, wait: float | None = None) -> None:
        super().__init__(text)
        self.passing, self.wait = passing, wait

    @property
    def clause(self) -> str:
        """Return the text as a clause, to follow a colon."""
        text = str(self).rstrip(".")
        return f"i{text[1:]}" if text.startswith(("It ", "Its ")) else text


class Abandoned(Failed):
    """There was no answer in time."""


def printable(text: str) -> str:
    """Spell out line breaks, terminal escapes and undecodable file names."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
