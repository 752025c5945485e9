"""The cache has an env's kernel, whatever its parameters' values. A look-up imports no JAX."""

import dataclasses
import functools
import importlib.util
import itertools
import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from sf_brax.envs import watched_files
from sf_brax.envs.arguments import Compiled, leaves
from sf_brax.envs.parameters import check_limits
from sf_brax.envs.registry import source_of
from sf_brax.envs.shape import EnvShape
from sf_brax.envs.source import JaxSource
from sf_brax.envs.spec import EnvSpec
from sf_brax.kernel import cache
from sf_brax.kernel.sources import digests
from sf_brax.kernel.target import Target

log = logging.getLogger(__name__)
_PATIENCE, _POLL_SECONDS = 600.0, 0.05
_COMPILER = Path(__file__).parent / "engines" / "fuse.py"
_PACKAGES = ("brax", "flax", "jax", "jaxlib", "jaxopt", "mujoco", "mujoco-mjx", "numpy")


def _brax_sources() -> list[Path]:
    found = importlib.util.find_spec("brax")
    if not found or not found.origin:
        return []
    root = Path(found.origin).parent
    unused = ("training", "experimental", "test_data", "visualizer", "v1", "__pycache__")
    parts = [part for part in root.iterdir() if part.is_dir() and part.name not in unused]
    paths = [*root.glob("*.py"), *root.glob("envs/assets/*.xml")]
    paths += [path for part in parts for path in part.rglob("*.py")]
    return [path for path in paths if not path.stem.endswith("_test")]


def kernel_key(spec: EnvSpec, target: Target) -> cache.Key:
    """Return the kernel's key, whose variants differ in the env's numbers and the user's files."""
    source = source_of(spec.name)
    assert isinstance(source, JaxSource)
    spec = source.placeless(spec)
    identity = spec.without_numbers(), watched_files.package_place(spec)
    sources = [_COMPILER, *_brax_sources(), *source.files(spec)]
    return cache.Key(f"{spec.short_name}-{spec.pipeline}", identity, target, sources, _PACKAGES)


def _contents(files: Iterable[str]) -> str:
    """Return a digest of a user's files, and of the modules of ours that they import."""
    return cache.digest(sorted(digests(map(Path, files)).items()))


def _compiled(notes: dict[str, Any]) -> Compiled:
    return Compiled(**notes["arguments"])


def _obstacles(spec: EnvSpec, target: Target) -> Iterator[tuple[Path, list[str]]]:
    """Yield each kernel of the files as they are now, and the arguments that rule it out."""
    contents = functools.cache(_contents)
    for path, notes in cache.variants(kernel_key(spec, target)):
        if "files" not in notes or contents(tuple(notes["files"])) == notes["contents"]:
            yield path, _compiled(notes).obstacles(spec.kwargs)


def find(spec: EnvSpec, target: Target) -> cache.Entry | None:
    return cache.first_whole(path for path, names in _obstacles(spec, target) if not names)


def changed_arguments(spec: EnvSpec, target: Target) -> list[str]:
    """Return the arguments that rule out the nearest kernel."""
    return min((names for _, names in _obstacles(spec, target)), key=len, default=[])


def shape_of(spec: EnvSpec, entry: cache.Entry) -> EnvShape:
    """Return a kernel's shape, with the spec's values of the parameters."""
    shape, values = EnvShape.from_notes(entry.notes), _compiled(entry.notes).values(spec.kwargs)
    parameters = [
        each._replace(values=tuple(map(float, leaves(values.get(each.name, each.values)))))
        for each in shape.parameters
    ]
    check_limits(shape, dict(parameters), "The setting")
    return dataclasses.replace(shape, parameters=tuple(parameters))


def _program_tag(program: str, target: Target) -> str:
    return cache.digest(program, cache.Key("", None, target, [_COMPILER], _PACKAGES).build())


def await_program(program: str, target: Target, turn: ExitStack) -> cache.Entry | None:
    """Return a kernel of any env whose traced step had this digest, once its maker has kept it.

    Without one, it is this process's turn to compile it, until `turn` is closed.
    """
    deadline = time.monotonic() + _PATIENCE
    for tries in itertools.count():
        tag = _program_tag(program, target)  # this work also shows the watchdog that we are alive
        if cache.claim(tag, turn) or time.monotonic() > deadline:
            break
        if not tries:
            log.info("Another process is compiling the same step. Waiting for it...")
        time.sleep(_POLL_SECONDS)
    return cache.find_tagged(tag)


def keep(key: cache.Key, entry: cache.Entry, files: Sequence[str] = ()) -> None:
    """Put a kernel in the cache. `files` are those of the user's that the env read."""
    compiled, read = _compiled(entry.notes), {"files": files, "contents": _contents(files)}
    fixed = {k: x for k, x in compiled.values(compiled.given).items() if k not in compiled.free}
    tags = _program_tag(entry.notes["program"], key.target), cache.digest(fixed, read)
    cache.keep(key, dataclasses.replace(entry, notes=entry.notes | read), tags)
