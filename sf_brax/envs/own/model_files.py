"""The files that MuJoCo reads for a model. It opens them from C, where Python cannot see it."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

_FOLDERS = ("assetdir", "meshdir", "texturedir")


def _elements(text: str | bytes) -> list[ElementTree.Element]:
    try:
        return list(ElementTree.fromstring(text).iter())
    except ElementTree.ParseError:
        return []


def named_files(text: str | bytes, folder: Path) -> set[Path]:
    """Includes, meshes, height fields and textures, wherever MuJoCo might look for each."""
    elements, bases = _elements(text), {folder}
    found: set[Path] = set()
    while True:
        settings = {e.get(key, "") for e in elements if e.tag == "compiler" for key in _FOLDERS}
        names = {v for e in elements for key, v in e.items() if key.startswith("file")}
        names |= {os.path.basename(name) for name in names}  # for `strippath`
        places = {
            base / part / name for base in bases for part in ("", *settings) for name in names
        }
        if not (new := {path.resolve() for path in places if os.path.isfile(path)} - found):
            return found
        found |= new
        for path in new:
            if path.suffix.lower() in (".xml", ".mjcf", ".urdf"):
                elements += _elements(path.read_bytes())
                bases.add(path.parent)


def _of_path(name: Any) -> set[Path]:
    path = Path(os.fsdecode(name)).absolute()
    return {path, *named_files(path.read_bytes(), path.parent)}


def _of_text(text: Any) -> set[Path]:
    return named_files(text, Path.cwd())


def _of_spec(spec: Any) -> set[Path]:
    """Assets that code added to an `MjSpec`."""
    assets = [*spec.meshes, *spec.hfields, *spec.textures, *spec.skins]
    folders = [Path(spec.modelfiledir, part) for part in ("", spec.meshdir, spec.texturedir)]
    return {(folder / asset.file).absolute() for folder in folders for asset in assets}


@contextlib.contextmanager
def noting_models(note: Callable[[set[Path]], None]) -> Iterator[None]:
    """Tells `note` of the files behind each model that MuJoCo loads meanwhile."""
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
