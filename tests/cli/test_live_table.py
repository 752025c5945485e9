"""The table above the bar, on a pseudo-terminal and in every size."""

import contextlib
import fcntl
import logging
import os
import pty
import re
import signal
import struct
import subprocess
import sys
import termios

import pytest

from benchmarks.harness import as_flags
from sf_brax.envs.shape import Figure
from sf_brax.runs import live_table
from sf_brax.runs.formats import UpdateReport
from sf_brax.runs.log import logging_to_console
from sf_brax.settings.resolve import resolve
from tests.conftest import PLAIN

TERMS = {f"env/reward/term_{k}": (-1) ** k * k / 7 for k in range(21)}
LATEST = TERMS | {"episodes/falls": 0.25, "measures/success": 0.5, "measures/gap": 0.031}
LATEST |= {"curriculum/level": 2.5, "curriculum/level_max": 5, "walking/speed_error": 0.12}
MEASURES = Figure("success", "last", ""), Figure("gap", "mean", "m")


def table(width, height, latest=LATEST):
    last = UpdateReport(0, 0, 0, (0, 0, 0), 153.2, 987.0)
    parts = live_table.sections(last, latest, MEASURES, resolve({"env": "ant"}), 0)
    return [re.sub(r"\033\[\d*m", "", line) for line in live_table.drawn(parts, width, height)]


def screens(output, columns, rows):
    """Yield a VT100's lines, scrollback included, before each erasure and at the end."""
    lines, row, column = [""], 0, 0
    for up, erase, text in re.findall(
        r"\033\[(\d+)A|(\033\[J)|\033\[[\d;]*m|(.)", output, re.DOTALL
    ):
        assert text != "\033"
        if up:
            row = max(row - int(up), len(lines) - rows, 0)
        elif erase:
            yield [line.rstrip() for line in lines]
            lines[row:] = [lines[row][:column]]
        elif text == "\r":
            column = 0
        elif text:
            if text == "\n" or column == columns:
                row, column = row + 1, column % columns
                lines += [""] * (row == len(lines))
            if text != "\n":
                lines[row] = lines[row][:column].ljust(column) + text + lines[row][column + 1 :]
                column += 1
    yield [line.rstrip() for line in lines]


def terminal(columns, rows):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
    return ours, theirs


def drained(ours):
    output = b""
    with contextlib.suppress(OSError):
        while part := os.read(ours, 65536):
            output += part
    os.close(ours)
    return output.decode()


def test_a_terminal_gets_a_table_and_a_bar_under_the_log(tmp_path):
    ours, theirs = terminal(90, 24)
    flags = PLAIN | {"train_dir": tmp_path, "serial_mode": True}
    flags |= {"save_every_sec": 0.5, "experiment_summaries_interval": 0.1}
    command = [sys.executable, "-m", "sf_brax.train", *as_flags(flags)]
    process = subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    output = b""
    try:
        while not re.search(rb"(?s)falls[^\n]+%.* FPS, reward -?\d[^\n?]+left.*Saving", output):
            output += os.read(ours, 65536)
    finally:
        process.send_signal(signal.SIGINT)
    *shown, last = screens(output.decode() + drained(ours), 90, 24)
    assert process.wait() == 130
    bar = r" *\d+% \[[#-]+\] \S+/100M frames, \S+ FPS, reward -?[\d.]+, [\d:]+ left"
    footer = r"-- Episodes -+\nreturn +\S+ +episode length +\S+ +falls +\d+%\n-- Reward terms -+\n"
    assert any(re.search(rf"{footer}ctrl .* healthy +1.00\n{bar}$", "\n".join(x)) for x in shown)
    log = (tmp_path / "walker2d" / "sf_log.txt").read_text().replace("\n", "\r\n")
    assert [last] == [*screens(log, 90, 24)]


@pytest.mark.parametrize("columns, rows", [(80, 24), (30, 24), (120, 6), (8, 3), (40, 1)])
def test_no_size_of_terminal_loses_a_line_or_keeps_a_table(columns, rows, monkeypatch):
    ours, theirs = terminal(columns, rows)
    with open(theirs, "w") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        patch.setenv("TERM", "xterm")
        with logging_to_console() as run_log:
            for number in range(2):
                run_log.show_footer(lambda x, y: "\n".join([*table(x, y - 1), "bar"]))
                run_log.emit(logging.makeLogRecord({"msg": f"line {number}", "levelno": 20}))
            run_log.show_footer(None)
    *shown, last = screens(drained(ours), columns, rows)
    assert all(screen[-1] == "bar" for screen in shown) and len(shown) == 3
    assert re.fullmatch(r"(\[[\d:, -]+\]\[\d+\] ?line ?[01]){2}", "".join(last))


def test_it_shows_every_figure_and_in_less_room_the_largest_terms():
    text = re.sub(" +", " ", "\n".join(table(79, 15)))
    for cell in ("return 153", "episode length 987", "falls 25%", "success 50%", "gap 0.031 m"):
        assert cell in text
    assert "curriculum level 2.50" in text and "speed error 0.120 m/s" in text
    assert len(re.findall(r"term_\d+ -?\d", text)) == len(TERMS)
    short = "\n".join(table(79, 7))
    assert "(4 of 21)" in short and re.findall(r"term_(\d+)", short) == ["17", "18", "19", "20"]
    for width, height in [(width, height) for width in range(0, 130, 13) for height in (0, 3, 9)]:
        lines = table(width, height)
        assert len(lines) <= height and all(len(line) <= width for line in lines)


def test_an_early_end_is_no_fall_in_a_task_that_does_not_walk():
    text = re.sub(" +", " ", "\n".join(table(79, 15, {"episodes/falls": 0.25})))
    assert "terminated 25%" in text and "falls" not in text


def test_a_curriculum_of_many_numbers_takes_one_cell():
    latest = {f"curriculum/help[{k}]{end}": k for k in range(4) for end in ("", "_min", "_max")}
    assert re.findall(r"curriculum (\S+) +(\S+)", "\n".join(table(79, 15, latest))) == [
        ("help", "1.50")
    ]


def test_a_terms_name_stays_text():
    lines = table(79, 15, {"env/reward/[red]a\033[2J\n": float("nan")})
    assert lines[-1].split() == ["[red]a\\x1b[2J\\n", "nan"]
