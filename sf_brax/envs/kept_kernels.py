"""Finds an env's kernel in the cache, whatever values its parameters have. It imports no JAX."""

import dataclasses
import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sf_brax.envs import watched_files
from sf_brax.envs.arguments import Compiled, leaves
from sf_brax.envs.shape import EnvShape
from sf_brax.envs.source import JaxSource
from sf_brax.envs.spec import EnvSpec
from sf_brax.kernel import cache
from sf_brax.kernel.target import Target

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


def kernel_key(spec: EnvSpec, target: Target, read: list[str] | None = None) -> cache.Key:
    """`read` is the files of a user's env. By default, those that it read when last compiled."""
    source = spec.source
    assert isinstance(source, JaxSource)
    sources = [_COMPILER, *_brax_sources(), *source.files(spec)]
    identity: object = spec.without_numbers()
    if spec.reads_users_files:
        read = watched_files.recall(spec) if read is None else read
        sources += [Path(name) for name in read if name.endswith(".py")]  # they may import ours
        identity = identity, watched_files.fingerprint(read)
    return cache.Key(f"{spec.short_name}-{spec.pipeline}", identity, target, sources, _PACKAGES)


def _compiled(notes: dict[str, Any]) -> Compiled:
    return Compiled(**notes["arguments"])


def _obstacles(spec: EnvSpec, target: Target) -> Iterator[tuple[Path, list[str]]]:
    for path, notes in cache.variants(kernel_key(spec, target)):
        yield path, _compiled(notes).obstacles(spec.kwargs)


def find(spec: EnvSpec, target: Target) -> cache.Entry | None:
    return cache.first_whole(path for path, names in _obstacles(spec, target) if not names)


def changed_arguments(spec: EnvSpec, target: Target) -> list[str]:
    """Those that rule out the nearest kernel."""
    return min((names for _, names in _obstacles(spec, target)), key=len, default=[])


def shape_of(spec: EnvSpec, entry: cache.Entry) -> EnvShape:
    """With the spec's values of the parameters."""
    shape, values = EnvShape.from_notes(entry.notes), _compiled(entry.notes).values(spec.kwargs)
    parameters = [
        each._replace(values=tuple(map(float, leaves(values.get(each.name, each.values)))))
        for each in shape.parameters
    ]
    return dataclasses.replace(shape, parameters=tuple(parameters))


def _program_tag(program: str, target: Target) -> str:
    return cache.digest(program, cache.Key("", None, target, [_COMPILER], _PACKAGES).build())


def find_program(program: str, target: Target) -> cache.Entry | None:
    """A kernel of any env, whose traced step had this digest."""
    return cache.find_tagged(_program_tag(program, target))


def keep(key: cache.Key, entry: cache.Entry) -> None:
    compiled = _compiled(entry.notes)
    fixed = {k: x for k, x in compiled.values(compiled.given).items() if k not in compiled.free}
    cache.keep(key, entry, [_program_tag(entry.notes["program"], key.target), cache.digest(fixed)])
