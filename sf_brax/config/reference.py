"""A user's class or function, named as `package.module:Name` or `file.py:Name`."""

import contextlib
import hashlib
import importlib
import importlib.machinery
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from sf_brax.errors import UsageError, suggestion


def split(flag: str, reference: str) -> tuple[str, str]:
    """Return the file or module, and the name in it."""
    place, _, name = reference.rpartition(":")
    is_module = all(part.isidentifier() for part in place.split("."))
    if not name.isidentifier() or not (is_module or place.endswith(".py")):
        raise UsageError(
            f"{flag} must look like package.module:Name or file.py:Name, not {reference!r}."
        )
    return place, name


def anchored(flag: str, reference: str) -> str:
    """Make a file's path absolute, so that the reference means the same from any folder."""
    place, name = split(flag, reference)
    if not place.endswith(".py"):
        return reference
    return f"{os.path.abspath(os.path.expanduser(place))}:{name}"


def _import_file(path: Path) -> ModuleType:
    name = f"{path.stem}_{hashlib.sha256(os.fsencode(path)).hexdigest()[:8]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        if str(path.parent) not in sys.path:  # as for a script, the files beside it can be imported
            sys.path.append(str(path.parent))
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


@contextlib.contextmanager
def working_in(folder: str) -> Iterator[None]:
    """Act as if Python had started in `folder`: for relative paths, and from now on for imports."""
    folder = folder or os.getcwd()
    if folder not in sys.path:
        sys.path.insert(0, folder)
    with contextlib.chdir(folder):
        yield


def described(error: BaseException) -> str:
    """Describe an error in a user's code, with its innermost line outside installed packages."""
    ours = str(Path(__file__).parents[1])
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(("<", ours, sys.prefix, sys.base_prefix))
    ]
    where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"


def check_exists(flag: str, place: str, folder: str = "") -> None:
    """Refuse a missing file, or a module's missing outermost package. No code is run."""
    if place.endswith(".py"):
        if not os.path.isfile(place):
            near = [path.name for path in Path(place).parent.glob("*.py")]
            hint = suggestion(Path(place).name, near)
            raise UsageError(f"{flag} names the file {place}, which does not exist.{hint}")
        return
    package, folder = place.partition(".")[0], folder or os.getcwd()
    is_here = package in sys.modules or importlib.machinery.PathFinder.find_spec(package, [folder])
    if not (is_here or importlib.util.find_spec(package)):
        raise UsageError(
            f"{flag}: there is no module {package} in {folder} or on Python's path. Install it, "
            "add its folder to PYTHONPATH, or name its file as path/to/file.py."
        )


def import_place(flag: str, place: str) -> ModuleType:
    """Import a module, or a file by its absolute path. This runs the user's code."""
    is_file = place.endswith(".py")
    check_exists(flag, place)
    try:
        return _import_file(Path(place)) if is_file else importlib.import_module(place)
    except (Exception, SystemExit) as error:
        raise UsageError(f"{flag}: importing {place} failed with {described(error)}.") from error


def load(flag: str, reference: str) -> Any:
    """Return the object that a reference names. This runs the user's code."""
    place, name = split(flag, anchored(flag, reference))
    module = import_place(flag, place)
    if not hasattr(module, name):
        raise UsageError(f"{flag}: {place} has no {name}.{suggestion(name, vars(module))}")
    return getattr(module, name)
