"""The bounds of one of an env's settings, which hold however its value is given."""

from collections.abc import Sequence
from typing import NamedTuple

from sf_brax.errors import UsageError


class Limit(NamedTuple):
    name: str  # dotted
    low: float
    high: float
    is_range: bool = False  # whether its numbers must rise
    hint: str = ""  # for a value that is too high

    def check(self, numbers: Sequence[float], asker: str) -> None:
        """Refuse numbers that are out of bounds. `asker` starts the message."""
        shown, name = list(numbers) if numbers[1:] else numbers[0], f"{asker} {self.name}"
        if not min(numbers) >= self.low:
            raise UsageError(f"{name} must be at least {self.low:g}, not {shown}.")
        if not max(numbers) <= self.high:
            raise UsageError(
                f"{name} must be at most {self.high:g}, not {shown}. {self.hint}".strip()
            )
        if self.is_range and list(numbers) != sorted(numbers):
            raise UsageError(f"{name} is a range, so write it as {sorted(numbers)}.")
