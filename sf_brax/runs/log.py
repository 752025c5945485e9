"""The log, in Sample Factory's format: on the console, and appended to `sf_log.txt`."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from pathlib import Path

_FORMAT = "[%(asctime)s][%(process)05d] %(message)s"
_COLOURS = {logging.WARNING: "\033[33m", logging.ERROR: "\033[1;31m"}


class RunLog(logging.Handler):
    """Keeps its lines until it has a file. A full disk or a closed console loses only lines."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter(_FORMAT))
        self._path: Path | None = None
        self._early: list[str] | None = []

    def append_to(self, path: Path | None) -> None:
        self._path, early, self._early = path, self._early, None
        self._append("".join(early or ()))

    def _append(self, text: str) -> None:
        if self._path:
            with contextlib.suppress(OSError), self._path.open("ab") as file:
                file.write(text.encode(errors="backslashreplace"))

    def emit(self, record: logging.LogRecord) -> None:
        line = self.format(record)
        with contextlib.suppress(OSError, ValueError):
            colour = _COLOURS.get(record.levelno) if sys.stderr.isatty() else None
            print(f"{colour}{line}\033[0m" if colour else line, file=sys.stderr, flush=True)
        if self._early is not None:
            self._early.append(f"{line}\n")
        self._append(f"{line}\n")


@contextlib.contextmanager
def logging_to_console() -> Iterator[RunLog]:
    logger, handler = logging.getLogger("sf_brax"), RunLog()
    level, propagate = logger.level, logger.propagate
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        yield handler
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
