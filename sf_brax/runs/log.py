"""The log, in Sample Factory's format: on the console, and appended to `sf_log.txt`."""

import contextlib
import logging
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

STOPPED = "Stopped. Run the same command again to go on."  # the last line, once all is saved
_FORMAT = "[%(asctime)s][%(process)05d] %(message)s"
_COLOURS = {logging.WARNING: "\033[33m", logging.ERROR: "\033[1;31m"}
_ERASE_BELOW, _COLUMNS, _ROWS = "\r\033[J", 80, 24


class RunLog(logging.Handler):
    """The log holds lines until it has a file. A full disk or a closed console loses only lines."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter(_FORMAT))
        self._path: Callable[[], Path] | None = None
        self._early: list[str] | None = []
        self._footer = ""
        self.console_level = logging.INFO  # the file gets every line

    def become_secondary(self, rank: int) -> None:
        """Show only this rank's troubles, on the console, since rank 0 tells the story."""
        self.setLevel(logging.WARNING)
        self.setFormatter(logging.Formatter(_FORMAT.replace("] ", f"][rank {rank}] ")))
        self.append_to(None)

    def show_footer(self, text: Callable[[int, int], str] | None) -> None:
        """On a terminal, keep some lines under the log. `text` is told its columns and rows."""
        assert self.lock is not None
        with self.lock, contextlib.suppress(OSError, ValueError):
            wanted = self.console_level <= logging.INFO and os.environ.get("TERM") != "dumb"
            if wanted and sys.stderr.isatty():
                columns, rows = os.get_terminal_size(sys.stderr.fileno())
                room = (columns or _COLUMNS) - 1, (rows or _ROWS) * 2 // 3
                if (footer := text(*room) if text else "") != self._footer:
                    self._print("", footer)

    def _print(self, lines: str, footer: str) -> None:
        """The cursor waits on the footer's first row, so no erasure ever reaches what is above."""
        erase, self._footer = _ERASE_BELOW if self._footer else "", footer
        back = f"\r\033[{rows}A" if (rows := footer.count("\n")) else ""
        print(f"{erase}{lines}{footer}{back}", end="", file=sys.stderr, flush=True)

    def append_to(self, path: Callable[[], Path] | None) -> None:
        """Append to a file. `path` is asked for each line, since a live run's folder can move."""
        self._path, early, self._early = path, self._early, None
        self._append("".join(early or ()))

    def _append(self, text: str) -> None:
        if self._path:
            with contextlib.suppress(OSError), self._path().open("ab") as file:
                file.write(text.encode(errors="backslashreplace"))

    def emit(self, record: logging.LogRecord) -> None:
        line = self.format(record)
        with contextlib.suppress(OSError, ValueError):
            colour = _COLOURS.get(record.levelno) if sys.stderr.isatty() else None
            if record.levelno >= self.console_level:
                self._print(f"{colour}{line}\033[0m\n" if colour else f"{line}\n", self._footer)
        if self._early is not None:
            self._early.append(f"{line}\n")
        self._append(f"{line}\n")


def print_result(text: str) -> None:
    """Print a command's result, whatever the encoding, and even if its reader has gone."""
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # piped into `head`. Python would fail to flush again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _open_closed_streams() -> None:
    """Fill closed streams, or after `2>&-` the next file opened would get what is printed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w", errors="ignore"))  # noqa: SIM115


@contextlib.contextmanager
def logging_to_console() -> Iterator[RunLog]:
    _open_closed_streams()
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
