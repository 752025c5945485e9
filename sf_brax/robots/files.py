"""This module finds a robot's file, and compiles it as its maker meant it."""

import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import mujoco

from sf_brax import extras
from sf_brax.errors import UsageError, suggestion
from sf_brax.robots.mjcf import read_mjcf
from sf_brax.robots.settings import RobotSettings
from sf_brax.robots.urdf import read_urdf

MAX_BYTES = 64 << 20
_URDF = (".urdf", ".xacro")


@dataclass(frozen=True)
class Original:
    model: mujoco.MjModel
    followers: tuple[str, ...]  # joints that mimic others
    changes: tuple[str, ...]  # sentences, without their full stops


def _from_menagerie(name: str) -> Path:
    extras.require("menagerie", f"The robot {name!r}, which is no file,")
    import mujoco_menagerie

    try:
        robot = mujoco_menagerie.get(name)
        return Path(robot.xml(robot.default_model))
    except mujoco_menagerie.MenagerieError as error:
        raise UsageError(
            f"MuJoCo Menagerie cannot provide {name!r}: {str(error).rstrip('.')} (without a "
            "network, set MENAGERIE_ROOT to a clone). A file of your own needs its suffix."
        ) from None


def is_gone(robot: str) -> bool:
    return not (_is_menageries(robot) or Path(robot).expanduser().exists())


def _is_menageries(robot: str) -> bool:
    """A name without a folder or a suffix is one of MuJoCo Menagerie's."""
    return bool(re.fullmatch(r"\w+", robot))


def located(robot: str) -> Path:
    if _is_menageries(robot):
        return _from_menagerie(robot)
    path = Path(robot).expanduser().absolute()
    if not path.is_file():
        near = [each.name for each in path.parent.glob("*.*")]
        raise UsageError(f"The robot's file {path} does not exist.{suggestion(path.name, near)}")
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is larger than the {MAX_BYTES >> 20} MB of a robot's file.")
    return path


def _refusal(path: Path, error: Exception) -> UsageError:
    cause = " ".join(str(error).split()).removeprefix("Error: ").removeprefix("XML Error: ")
    fix = "Correct the file"
    if "inertia" in cause:
        fix += ", or set robot.mend_inertia to true"
    return UsageError(f"Cannot load {path}: {cause.rstrip('.')}. {fix}.")


def read_original(path: Path, settings: RobotSettings, visuals: bool) -> Original:
    """Without `visuals`, only the shapes that collide or weigh are read."""
    changes: list[str] = []
    followers: list[str] = []
    try:
        if path.suffix.lower() in _URDF or b"<robot" in path.read_bytes():
            root = ElementTree.fromstring(path.read_bytes().lstrip())
            spec, followers = read_urdf(root, path, settings, visuals, changes)
        else:
            spec = read_mjcf(path, settings, visuals, changes)
        if settings.mend_inertia:
            spec.compiler.balanceinertia = True
            spec.compiler.boundmass, spec.compiler.boundinertia = 1e-4, 1e-9
        return Original(spec.compile(), tuple(followers), tuple(changes))
    except UsageError:
        raise
    except (OSError, ValueError, ElementTree.ParseError) as error:
        raise _refusal(path, error) from None
