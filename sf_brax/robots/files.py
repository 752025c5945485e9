"""This module finds a robot's file, and compiles it as its maker meant it."""

import re
from pathlib import Path

from sf_brax import extras
from sf_brax.errors import UsageError, suggestion
from sf_brax.robots.markup import parsed, tag_of
from sf_brax.robots.mjcf import read_mjcf
from sf_brax.robots.original import Original
from sf_brax.robots.settings import RobotSettings
from sf_brax.robots.urdf import read_urdf

MAX_BYTES = 64 << 20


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


def _refusal(path: Path, error: Exception, is_urdf: bool) -> UsageError:
    cause = " ".join(str(error).split()).removeprefix("Error: ").removeprefix("XML Error: ")
    if is_urdf:  # MuJoCo has read a rewritten file
        cause = re.sub(r",? line -?\d+", "", cause)
    fix = "Correct the file"
    if "inertia" in cause:
        fix += ", or set robot.mend_inertia to true"
    return UsageError(f"Cannot load {path}: {cause.rstrip('.')}. {fix}.")


def read_original(
    path: Path, settings: RobotSettings, visuals: bool, has_first_rules: bool = False
) -> Original:
    """Without `visuals`, only the shapes that collide or weigh are read."""
    is_urdf = False
    try:
        root, flaw = parsed(path)
        if tag_of(root) == "mujoco":  # MuJoCo is the judge of its own format
            return read_mjcf(path, settings, visuals, has_first_rules)
        if flaw:
            raise ValueError(flaw)
        if not (is_urdf := tag_of(root) == "robot"):
            raise UsageError(
                f"{path} begins with <{tag_of(root)}>. Name a URDF, which begins with <robot>, or "
                "an MJCF file, which begins with <mujoco>."
            )
        return read_urdf(root, path, settings, visuals, has_first_rules)
    except UsageError:
        raise
    except (OSError, ValueError) as error:
        raise _refusal(path, error, is_urdf) from None


def read_with_world(path: Path, settings: RobotSettings) -> Original | None:
    """Read an MJCF file with its world's own geoms. Any other file gives None."""
    try:
        if tag_of(parsed(path)[0]) != "mujoco":
            return None
        return read_mjcf(path, settings, visuals=False, has_first_rules=False, with_world=True)
    except UsageError:
        raise
    except (OSError, ValueError) as error:
        raise _refusal(path, error, is_urdf=False) from None
