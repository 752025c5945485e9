"""The settings that say which clips to read, and how. Each is `motion.NAME` to the user."""

import fnmatch
import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from sf_brax.errors import UsageError

FILE, FPS, JOINTS, MIRROR, LOOP = NAMES = tuple(
    f"motion.{name}" for name in ("file", "fps", "joints", "mirror", "loop")
)
BREADTH_FIRST = "breadth_first"
SLOWEST, FASTEST = 5, 2000  # frames a second


@dataclass(frozen=True)
class ClipSettings:
    file: str
    fps: Mapping[str, float]  # by a file's name or a wildcard. The longest match wins
    joints: tuple[str, ...] | str  # the order of joints that have no names
    mirror: bool
    loop: bool

    def rate_of(self, path: Path) -> float | None:
        """Return the rate that the user gave for a file."""
        for pattern in sorted(self.fps, key=len, reverse=True):
            names = path.name, path.stem
            if pattern in names or any(fnmatch.fnmatchcase(x, pattern) for x in names):
                return self.fps[pattern]
        return None


def is_setting(name: str) -> bool:
    """Return whether a dotted name is one of these settings, or an entry of the table of rates."""
    return name in NAMES or name.startswith(f"{FPS}.")


def _refuse(name: str, wanted: str, value: Any) -> NoReturn:
    raise UsageError(f"{name} must be {wanted}, not {json.dumps(value, default=str)}.")


def _rates(given: Mapping[str, Any]) -> dict[str, float]:
    plain = given.get(FPS, {})
    rates = dict(plain) if isinstance(plain, Mapping) else {"*": plain}
    rates |= {k.removeprefix(f"{FPS}."): x for k, x in given.items() if k.startswith(f"{FPS}.")}
    for rate in rates.values():
        if type(rate) not in (int, float) or math.isnan(rate) or not SLOWEST <= rate <= FASTEST:
            wanted = f"from {SLOWEST} to {FASTEST} frames a second, or a table of rates by file"
            _refuse(FPS, wanted, rate)
    return rates


def _joints(value: Any) -> tuple[str, ...] | str:
    if isinstance(value, list | tuple) and all(isinstance(x, str) for x in value):
        return tuple(value)
    if value != BREADTH_FIRST:
        _refuse(JOINTS, f'a list of names, or "{BREADTH_FIRST}"', value)
    return BREADTH_FIRST


def clip_settings(given: Mapping[str, Any]) -> ClipSettings:
    """Read the clips' settings from among all the dotted ones."""
    if not isinstance(file := given.get(FILE, ""), str | os.PathLike):
        _refuse(FILE, "the name of a file or of a folder", file)
    for name in (MIRROR, LOOP):
        if not isinstance(given.get(name, False), bool):
            _refuse(name, "true or false", given[name])
    return ClipSettings(
        file=os.fspath(file),
        fps=_rates(given),
        joints=_joints(given.get(JOINTS, ())),
        mirror=given.get(MIRROR, False),
        loop=given.get(LOOP, False),
    )
