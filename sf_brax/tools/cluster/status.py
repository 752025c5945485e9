"""The table of a sweep's runs, once or live."""

import collections
import logging
import math
import shutil
import sys
import time
from collections.abc import Sequence

from sf_brax.config.settings import OPTIONS
from sf_brax.tools.cluster.ledger import Ledger
from sf_brax.tools.cluster.log_tail import Reading, last_words, read_progress
from sf_brax.tools.cluster.manifest import Manifest
from sf_brax.tools.cluster.slurm import SlurmError
from sf_brax.tools.cluster.states import RunState, Stage, survey
from sf_brax.tools.cluster.sweep import SweepRun

log = logging.getLogger(__name__)
_HEADER = ("RUN", "STATE", "FRAMES", "FPS", "REWARD", "TIME LEFT", "JOB", "NOTE")
_ALIGNMENT = "<<>>>><<"
_CLEAR = "\033[H\033[J"
_PATIENCE = 60  # looks in a row at which Slurm may fail to answer


def _setting(run: SweepRun, name: str) -> float:
    return float(OPTIONS[name].parse(run.flags.get(name) or OPTIONS[name].default))


def seconds_left(run: SweepRun, reading: Reading, elapsed: float) -> float:
    """Estimate the seconds left at the present speed, or return NaN if there is none yet."""
    if not reading.fps > 0:
        return math.nan
    goal = reading.goal or _setting(run, "train_for_env_steps") * _setting(run, "num_policies")
    frames = goal - reading.frames
    return max(min(frames / reading.fps, _setting(run, "train_for_seconds") - elapsed), 0)


def _clock(seconds: float) -> str:
    if math.isnan(seconds):
        return "-"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{rest:02d}"


def _row(manifest: Manifest, ledger: Ledger, state: RunState) -> tuple[str, ...]:
    run, submission = manifest.sweep.runs[state.index], state.submission
    reading = read_progress(ledger.log(submission, state.index)) if submission else None
    reading = reading or read_progress(manifest.run_folder(state.index) / "sf_log.txt")
    figures = ["-"] * 4
    if reading:
        left = math.nan
        if state.state is Stage.RUNNING and state.outcome:
            left = seconds_left(run, reading, time.time() - state.outcome.started)
        fps = "-" if math.isnan(reading.fps) else f"{reading.fps:,.0f}"
        reward = "-" if math.isnan(reading.reward) else f"{reading.reward:.1f}"
        figures = [f"{reading.frames:,}", fps, reward, _clock(left)]
    job = f"{state.job}_{state.index - submission.offset}" if submission and state.job else "-"
    return (run.name, state.state, *figures, job, state.note)


def report(manifest: Manifest, states: Sequence[RunState]) -> str:
    ledger = Ledger(manifest)
    counts = collections.Counter(state.state for state in states)
    summary = ", ".join(f"{counts[state]} {state}" for state in Stage if counts[state])
    rows = [_HEADER, *(_row(manifest, ledger, state) for state in states)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [f"{manifest.folder}: {summary}"]
    for row in rows:
        cells = zip(row, _ALIGNMENT, widths, strict=True)
        lines.append("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip())
    for state in states:
        if state.state is Stage.FAILED and state.submission:
            path = ledger.log(state.submission, state.index)
            lines += [f"{manifest.sweep.runs[state.index].name}: {last_words(path)}", f"  {path}"]
    return "\n".join(lines)


def show(manifests: Sequence[Manifest]) -> bool:
    """Print the tables, and return whether no run has failed."""
    surveys = [survey(manifest) for manifest in manifests]
    print("\n\n".join(map(report, manifests, surveys)), flush=True)
    return all(state.state is not Stage.FAILED for states in surveys for state in states)


def redraw(text: str, whole: bool = False) -> None:
    """On a terminal the text replaces the screen, and is cut to fit unless it is wanted whole."""
    if sys.stdout.isatty():
        height = None if whole else shutil.get_terminal_size().lines - 1
        print(_CLEAR + "\n".join(text.splitlines()[:height]), flush=True)
    else:
        print(text, end="\n\n", flush=True)


def watch(manifests: Sequence[Manifest], interval: float) -> bool:
    """Show the table until no run is active, and return whether all have finished."""
    shown, silences = "", 0
    while True:
        try:
            surveys = [survey(manifest) for manifest in manifests]
        except SlurmError as error:
            if (silences := silences + 1) >= _PATIENCE:
                raise
            log.warning("%s. Trying again...", error)
        else:
            silences, every = 0, [state for states in surveys for state in states]
            is_over = not any(state.is_active for state in every)
            text = "\n\n".join(map(report, manifests, surveys))
            if is_over or text != shown:
                redraw(text, whole=is_over)
            shown = text
            if is_over:
                return all(state.state is Stage.FINISHED for state in every)
        time.sleep(interval)
