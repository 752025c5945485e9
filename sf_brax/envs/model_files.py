"""The files that MuJoCo reads for a model. It opens them from C, where Python cannot see it."""

import codecs
import contextlib
import functools
import html
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

_FOLDERS = (b"assetdir", b"meshdir", b"texturedir")
# MuJoCo loads much that XML parsers refuse, such as `--` in a comment or a bare `&`. So attributes
# are searched for, and at every position: a stray quote in a comment then hides none.
_ATTRIBUTE = re.compile(rb"""(?=\b(file\w*|%b)\s*=\s*("[^"]*"|'[^']*'))""" % b"|".join(_FOLDERS))
_ENTITY = re.compile(r"&(?:amp|lt|gt|quot|apos|#\d+|#x[0-9a-fA-F]+);")


def _attributes(text: bytes) -> set[tuple[bytes, str]]:
    """Find the attributes that name a file or a folder. One in a comment may cost a compile."""
    found = set()
    for key, quoted in _ATTRIBUTE.findall(text):
        value = _ENTITY.sub(lambda entity: html.unescape(entity[0]), os.fsdecode(quoted[1:-1]))
        found |= {(key, value), (key, value.replace("\\", "/"))}
    return found


def _markup(path: Path) -> bytes:
    """Return a file's text if it is XML, whatever its name ends in."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        start = file.read(4096)
        if start.removeprefix(codecs.BOM_UTF8).lstrip()[:1] in (b"<", b""):
            return start + file.read()
    return b""


def named_files(text: bytes, folder: Path) -> set[Path]:
    """Find includes, meshes, height fields and textures, wherever MuJoCo might look for each."""
    attributes, bases = _attributes(text), {folder.resolve(): folder}
    found: set[Path] = set()
    while True:
        settings = {value for key, value in attributes if key in _FOLDERS}
        names = {value for key, value in attributes if key not in _FOLDERS}
        names |= {os.path.basename(name) for name in names}  # for `strippath`
        places = {
            base / part / name
            for base in bases.values()
            for part in ("", *settings)
            for name in names
        }
        # Links are not resolved, since one may be pointed at another file.
        paths = {Path(os.path.normpath(place)) for place in places}
        paths |= {place.resolve() for place in places if ".." in place.parts}
        if not (new := set(filter(os.path.isfile, paths)) - found):
            return found
        found |= new
        for path in new:
            if markup := _markup(path):
                attributes |= _attributes(markup)
                bases.setdefault(path.parent.resolve(), path.parent)


def _of_path(name: Any) -> set[Path]:
    path = Path(os.fsdecode(name)).absolute()
    return {path, *named_files(path.read_bytes(), path.parent)}


def _of_text(text: Any) -> set[Path]:
    return named_files(os.fsencode(text), Path.cwd())


def _of_spec(spec: Any) -> set[Path]:
    """Return the files of the assets that code added to an `MjSpec`."""
    assets = [*spec.meshes, *spec.hfields, *spec.textures, *spec.skins]
    names = [asset.file for asset in assets]
    names += [name for texture in spec.textures for name in texture.cubefiles]
    folders = [Path(spec.modelfiledir, part) for part in ("", spec.meshdir, spec.texturedir)]
    return {(folder / name).absolute() for folder in folders for name in names}


@contextlib.contextmanager
def noting_models(note: Callable[[set[Path]], None]) -> Iterator[None]:
    """Tell `note` of the files behind each model that MuJoCo loads meanwhile."""
    import mujoco

    def noting(
        load: Callable[..., Any], files: Callable[[Any], set[Path]], *a: Any, **k: Any
    ) -> Any:
        model = load(*a, **k)
        with contextlib.suppress(OSError):  # the name was that of an asset in memory
            note(files([*a, *k.values()][0]))
        return model

    loaders = [
        (mujoco.MjModel, "from_xml_path", _of_path),
        (mujoco.MjModel, "from_binary_path", _of_path),
        (mujoco.MjModel, "from_xml_string", _of_text),
        (mujoco.MjSpec, "from_file", _of_path),
        (mujoco.MjSpec, "from_string", _of_text),
    ]
    with contextlib.ExitStack() as stack:
        for owner, name, files in loaders:
            stack.callback(setattr, owner, name, vars(owner)[name])
            setattr(
                owner, name, staticmethod(functools.partial(noting, getattr(owner, name), files))
            )
        compile_spec = mujoco.MjSpec.compile
        stack.callback(setattr, mujoco.MjSpec, "compile", vars(mujoco.MjSpec)["compile"])
        mujoco.MjSpec.compile = lambda *a, **k: noting(compile_spec, _of_spec, *a, **k)
        yield
