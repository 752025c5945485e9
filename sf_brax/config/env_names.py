"""The names of envs from outside: `module:Class`, `file.py:Class` and `gymnasium:[module:]ID`."""

import os
import re

from sf_brax.config import reference
from sf_brax.errors import UsageError

GYMNASIUM = "gymnasium:"
_GYMNASIUM_NAME = re.compile(rf"{GYMNASIUM}(?:([\w.]+|.+\.py):)?((?:[\w-]+/)?\w[\w.-]*)")


def is_gymnasium(name: str) -> bool:
    return name.startswith(GYMNASIUM)


def is_own(name: str) -> bool:
    """Whether it is a user's JAX env."""
    return ":" in name and not is_gymnasium(name)


def parts(name: str) -> tuple[str, str]:
    """The module or file to import, or "" if there is none, and the env's name in it."""
    if is_own(name):
        return reference.split("--env", name)
    if not is_gymnasium(name):
        return "", name
    if not (match := _GYMNASIUM_NAME.fullmatch(name)):
        raise UsageError(
            "--env must look like gymnasium:CartPole-v1, or gymnasium:MODULE:ID for an env that "
            f"a module or a .py file registers, not {name!r}."
        )
    return match[1] or "", match[2]


def names_code(name: str) -> bool:
    """Whether loading the env runs a module or a file that its name chooses."""
    return bool(parts(name)[0])


def short_name(name: str) -> str:
    """Fit for a folder's or a file's name."""
    return parts(name)[1].replace("/", "_")


def anchored(name: str) -> str:
    """With a file's path made absolute, so that it means the same from any folder."""
    place, inner = parts(name)
    if not place.endswith(".py"):
        return name
    prefix = GYMNASIUM if is_gymnasium(name) else ""
    return f"{prefix}{os.path.abspath(os.path.expanduser(place))}:{inner}"


def may_be_same(one: str, other: str) -> bool:
    """Whether two names differ at most in where the code lies, as they do between machines."""
    kinds = [(is_own(name), is_gymnasium(name), name.rpartition(":")[2]) for name in (one, other)]
    return kinds[0] == kinds[1]


def continues(saved: str, typed: str) -> bool:
    """Whether `typed` is the env of a run on this machine, whose file may have moved since."""
    if not may_be_same(saved, typed):
        return False
    old, new = (parts(anchored(name))[0] for name in (saved, typed))
    if old.endswith(".py"):
        return not os.path.exists(old) or os.path.realpath(old) == os.path.realpath(new)
    return old == new
