"""A run ends with an exit code and a reason."""

from dataclasses import dataclass
from enum import IntEnum


class ExitCode(IntEnum):
    """A run that a signal interrupted exits with 128 plus the signal's number."""

    FINISHED = 0
    FAILED = 1
    BAD_INPUT = 2


@dataclass(frozen=True)
class Ending:
    code: int
    text: str = ""

    @property
    def is_failure(self) -> bool:
        return self.code in (ExitCode.FAILED, ExitCode.BAD_INPUT)
