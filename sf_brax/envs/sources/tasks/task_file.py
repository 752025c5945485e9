"""A TOML file that names a robot, and sets what `--env_kwargs` could."""

import tomllib
from pathlib import Path
from typing import Any

from sf_brax.envs.arguments import dotted
from sf_brax.errors import UsageError

_ROBOT, _PATHS = "robot.file", ("terrain.map", "robot.mesh_folder")
_MAX_BYTES = 1 << 20


def read_task_file(path: Path) -> tuple[str, dict[str, Any]]:
    """Return the robot, and the settings by dotted name. Paths in the file are relative to it."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError("it is larger than 1 MB")
        settings = dotted(tomllib.loads(path.read_text("utf-8-sig")))
    except UnicodeDecodeError:
        raise UsageError(f"Cannot read {path}: it is not UTF-8. Save it as that.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"Cannot read {path}: {error}. Correct the file.") from None
    if not isinstance(robot := settings.pop(_ROBOT, None), str) or not robot:
        raise UsageError(f'{path} must name its robot: file = "robot.urdf", under [robot].')
    for name in _PATHS:
        if isinstance(settings.get(name), str) and settings[name]:
            settings[name] = str(path.parent / Path(settings[name]).expanduser())
    return robot if robot.isidentifier() else str(path.parent / Path(robot).expanduser()), settings
