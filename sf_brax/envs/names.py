"""`--env` names a built-in env, `velocity:ROBOT`, `file.py:Class` or `gymnasium:ID`."""

import os
import re

from sf_brax.envs.registry import built_in_names, source_of
from sf_brax.envs.sources.brax.source import ENV_NAMES
from sf_brax.envs.sources.gymnasium.source import Gymnasium
from sf_brax.envs.sources.tasks.source import BuiltInTask
from sf_brax.envs.spec import ROBOT_SUFFIXES
from sf_brax.errors import UsageError, suggestion
from sf_brax.tasks.kinds import KINDS

KNOWN_ENVS = (
    f"Brax's envs are {', '.join(ENV_NAMES)}. --env also takes Playground's, such as CheetahRun, "
    "a robot as velocity:robot.urdf, your own as file.py:Class or package.module:Class, and "
    "gymnasium:ID."
)


def check_env_name(name: str) -> None:
    """Refuse a bad name. Nothing is imported, so one from outside is checked only for its form."""
    if match := re.fullmatch(r"(?i:gym|gymnasium):(.*-v\d+)|([^:]*-v\d+)", name):
        meant = f"{Gymnasium.prefix}{match[1] or match[2]}"
        if name != meant:
            raise UsageError(f"Unknown env {name!r}. Did you mean {meant}?")
    if name.lower().endswith(ROBOT_SUFFIXES) and name.partition(":")[0] not in KINDS:
        first, *others = (f"{kind}:" for kind in KINDS)
        raise UsageError(
            f"--env needs a task for that robot: {first}{name.rpartition(':')[2]}. "
            f"The others are {', '.join(others)}"
        )
    if name.endswith(".py"):
        raise UsageError(f"--env needs the env's class too: {name}:Class.")
    if not source_of(name).claims(name):
        raise UsageError(f"Unknown env {name!r}.{suggestion(name, built_in_names())} {KNOWN_ENVS}")
    parts(name)


def parts(name: str) -> tuple[str, str]:
    """Return the module or file to import, or "" if there is none, and the env's name in it."""
    return source_of(name).parts(name)


def names_code(name: str) -> bool:
    """Tell whether loading the env runs a module or a file that its name chooses."""
    return bool(parts(name)[0])


def may_use_warp(name: str, pipeline: str) -> bool:
    """A user's own code may, on any pipeline."""
    return pipeline == "warp" or (names_code(name) and not isinstance(source_of(name), BuiltInTask))


def anchored(name: str) -> str:
    return source_of(name).anchored(name)


def may_be_same(one: str, other: str) -> bool:
    """Tell whether two names differ at most in where the code lies, as between machines."""
    kinds = [(source_of(name), source_of(name).identity(name)) for name in (one, other)]
    return kinds[0] == kinds[1]


def continues(saved: str, typed: str) -> bool:
    """Tell whether `typed` is the env of a run on this machine, whose file may have moved."""
    if not may_be_same(saved, typed):
        return False
    old, new = (parts(anchored(name))[0] for name in (saved, typed))
    if source_of(saved).file_of(saved):
        return not os.path.exists(old) or os.path.realpath(old) == os.path.realpath(new)
    return old == new
