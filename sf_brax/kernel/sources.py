"""Which source files shape a kernel: the modules that build it, and all of ours that they import.

Imports are read from the text, since running them would load JAX and parsing them takes too long
for a warm start. Those inside functions count too.
"""

import functools
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"import (\([^)]*\)|.*)")
_NAME = re.compile(r"#.*|\bas \w+|([\w.]+)")


def _imported_names(text: str, home: list[str]) -> Iterator[str]:
    """Yield the dotted names that a module of the package `home` imports. Not all are modules."""
    for match in _IMPORT.finditer(text):
        before = text[text.rfind("\n", 0, match.start()) + 1 : match.start()].split()
        origin = before[-1] if before[-2:-1] == ["from"] else ""
        if dots := len(origin) - len(origin.lstrip(".")):
            origin = ".".join([*home[: len(home) + 1 - dots], origin[dots:]]).rstrip(".")
        if origin or not before:
            for name in filter(None, _NAME.findall(match[1])):
                yield f"{origin}.{name}" if origin else name
            yield origin


@functools.cache
def _modules(package: str) -> dict[str, str]:
    """Map dotted names to files. The package's top is left out: it only names the commands."""
    found, start = {}, len(os.path.dirname(package)) + 1
    for folder, inner, names in os.walk(package):
        inner[:] = set(inner) - {"__pycache__"}
        home = folder[start:].replace(os.sep, ".")
        for name in names:
            if name.endswith(".py"):
                found[f"{home}.{name[:-3]}".removesuffix(".__init__")] = folder + os.sep + name
    found.pop(os.path.basename(package), None)
    return found


def _imported_files(text: str, home: list[str], package: str) -> set[str]:
    modules, files = _modules(package), set()
    for name in _imported_names(text, home):
        while "." in name:  # an import of `a.b.c` also runs `a.b`
            if name in modules:
                files.add(modules[name])
            name = name.rpartition(".")[0]
    return files


def _examine(name: str, package: str) -> tuple[str | None, set[str]]:
    """Return a file's digest, or None if it is missing, and its imports among `package`'s files."""
    try:
        with open(name, "rb", buffering=0) as file:
            data = file.readall()
    except OSError:
        return None, set()
    digest = hashlib.sha256(data).hexdigest()
    is_ours = name.startswith(package + os.sep)
    if not name.endswith(".py") or not (is_ours or os.path.basename(package).encode() in data):
        return digest, set()
    home = name[len(os.path.dirname(package)) + 1 :].split(os.sep)[:-1] if is_ours else []
    return digest, _imported_files(data.decode(errors="replace"), home, package)


# A process goes on running the code that it has loaded. Were our files read again after an upgrade,
# the old code's kernel would be kept under the new code's name.
_examine_once = functools.cache(_examine)


def digests(roots: Iterable[Path], package: Path = PACKAGE) -> dict[str, str]:
    """Return digests by path, of the `roots` and the modules of `package` that they lead to."""
    folder = os.fspath(package)
    waiting = {os.fspath(root) for root in roots}
    found: dict[str, str | None] = {}
    while waiting:
        name = waiting.pop()
        examine = _examine_once if name.startswith(folder + os.sep) else _examine
        found[name], imported = examine(name, folder)
        waiting |= imported - found.keys()
    return {name: digest for name, digest in found.items() if digest}
