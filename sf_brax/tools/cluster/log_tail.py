"""A run's progress, from the last lines of its log."""

import math
import os
import re
from dataclasses import dataclass
from pathlib import Path

from sf_brax.runs.log import STOPPED

_TAIL_BYTES = 1 << 16
_REPORT = r"Fps is \(.*?60 sec: (\S+), .*?Total num frames: (\d+)\."
_WORLD_MODEL = r"\] Step (\d+) of (\d+): (\S+) steps/s"
_COLLECTED = r"Collected \{(.*?)\}, FPS: (\S+)\n"
_REWARD = r"Avg episode reward: \[(.*?)\]"
_NUMBER = r"-?(?:\d+\.?\d*|nan|inf)"


@dataclass(frozen=True)
class Reading:
    frames: int  # of all policies
    fps: float  # over the last minute, or over the whole attempt once it has ended; may be NaN
    reward: float  # of the best policy; may be NaN
    goal: int | None = None  # of frames, if the log has it. A world model's are its steps


def _tail(path: Path) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def _number(text: str) -> float:
    return float(text) if re.fullmatch(_NUMBER, text) else math.nan


def read_progress(path: Path) -> Reading | None:
    text = _tail(path)
    for step, goal, speed in re.findall(_WORLD_MODEL, text)[-1:]:
        return Reading(int(step), _number(speed), math.nan, int(goal))
    if not (reports := list(re.finditer(_REPORT, text))):
        return None
    fps, frames = reports[-1].groups()
    if ends := re.findall(_COLLECTED, text[reports[-1].end() :]):
        fps = ends[-1][1]
    policies = re.findall(r"'(.*?)'", "".join(re.findall(_REWARD, text)[-1:]))
    rewards = [reward for reward in map(_number, policies) if not math.isnan(reward)]
    return Reading(int(frames), _number(fps), max(rewards, default=math.nan))


def has_stopped(path: Path) -> bool:
    """Tell whether the trainer saved and exited on a signal, by its own word."""
    return any(line.endswith(f"] {STOPPED}") for line in _tail(path).splitlines()[-20:])


def last_words(path: Path) -> str:
    """Return the line that most likely says why a run failed."""
    lines = [line for line in _tail(path).splitlines() if line.strip()]
    errors = [line for line in lines[-20:] if re.search(r"[Ee]rror: |Training failed", line)]
    line = re.sub(r"^\[.*?\]\[\d+\] ", "", (errors or lines or [""])[-1])
    return "".join(c if c.isprintable() else " " for c in line[:300])
