"""A task file is TOML. It names a robot and a kind of task, and sets what `--env_kwargs` could."""

import datetime
import re
import tomllib
from pathlib import Path
from typing import Any

from sf_brax.envs.arguments import dotted, leaves
from sf_brax.errors import UsageError, suggestion
from sf_brax.tasks.kinds import KINDS, VELOCITY

_ROBOT, _KIND = "robot.file", "task"
_PATHS = ("terrain.map", "robot.mesh_folder", "motion.file")
_MAX_BYTES = 1 << 20
# A list such as [-0,5, 0,8] has commas both with and without a space after them.
_DECIMAL_COMMAS = re.compile(r"=\s*(-?\d+,\d+\s*$|\[(?=[^.\]]*\d,\d)[-\d,\s]*[,;]\s[-\d,;\s]*\])")


def is_task_file(name: str) -> bool:
    return name.lower().endswith(".toml")


def _refuse_decimal_commas(path: Path, text: str) -> None:
    for number, line in enumerate(text.splitlines(), 1):
        if _DECIMAL_COMMAS.search(setting := line.partition("#")[0].strip()):
            raise UsageError(
                f"Line {number} of {path} seems to have decimal commas: {setting}. Write 0.5 for "
                "0,5, and put a space after every comma of a list."
            )


def _settings_in(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError("it is larger than 1 MB")
        _refuse_decimal_commas(path, text := path.read_text("utf-8-sig"))
        return dotted(tomllib.loads(text))
    except UsageError:
        raise
    except UnicodeDecodeError:
        raise UsageError(f"Cannot read {path}: it is not UTF-8. Save it as that.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"Cannot read {path}: {error}. Correct the file.") from None


def _stated_kind(path: Path, settings: dict[str, Any]) -> str | None:
    """A file states its kind as `task = "lift"`, or by a table of that name."""
    tables = (kind for kind in KINDS if any(name.startswith(f"{kind}.") for name in settings))
    kind = settings.get(_KIND, next(tables, None))
    if kind is not None and not (isinstance(kind, str) and kind in KINDS):
        raise UsageError(
            f"{path} has {_KIND} = {kind!r}, which must be one of {', '.join(KINDS)}."
            f"{suggestion(str(kind), KINDS)}"
        )
    return kind


def kind_in(path: Path) -> str:
    """Return the kind of a file's task. One that cannot be read is refused when it is loaded."""
    try:
        return _stated_kind(path, _settings_in(path)) or VELOCITY
    except UsageError:
        return VELOCITY


def read_task_file(path: Path, kind: str | None = None) -> tuple[str, dict[str, Any]]:
    """Return the robot, and the settings by dotted name. Paths in the file are relative to it."""
    settings = _settings_in(path)
    if (stated := _stated_kind(path, settings)) and kind and stated != kind:
        raise UsageError(f"{path} is a file for the task {stated}:, and --env asks for {kind}:.")
    settings.pop(_KIND, None)
    for name, value in settings.items():
        if any(isinstance(x, datetime.date | datetime.time) for x in leaves(value)):
            raise UsageError(f"{path} sets {name} to a date or a time. Give it a number.")
    if not isinstance(robot := settings.pop(_ROBOT, None), str) or not robot:
        raise UsageError(f'{path} must name its robot: file = "robot.urdf", under [robot].')
    for name in _PATHS:
        if isinstance(settings.get(name), str) and settings[name]:
            settings[name] = str(path.parent / Path(settings[name]).expanduser())
    return robot if robot.isidentifier() else str(path.parent / Path(robot).expanduser()), settings
