"""The lookup of the sweep that `--run` names."""

import os
from pathlib import Path

from sf_brax.errors import UsageError
from sf_brax.tools.cluster import manifest
from sf_brax.tools.cluster.manifest import Manifest, launch_folder
from sf_brax.tools.cluster.module_sweep import read_module
from sf_brax.tools.cluster.settings import SweepSettings
from sf_brax.tools.cluster.sweep import Description
from sf_brax.tools.cluster.toml_sweep import read_toml


def absolute(path: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def describe(settings: SweepSettings) -> Description:
    source, suffix = os.path.expanduser(settings.run), settings.experiment_suffix
    is_other_file = os.path.isfile(source) and not source.endswith(".py")
    if is_other_file or source.lower().endswith(".toml"):
        return read_toml(Path(source), suffix)
    return read_module(source, suffix)


def in_folder(folder: Path, suffix: str) -> Manifest | None:
    """Return the manifest, if this is the folder of a sweep that has been launched."""
    return manifest.read(launch_folder(folder, suffix)) if os.path.isdir(folder) else None


def launched(settings: SweepSettings) -> list[Manifest]:
    """Return the sweep that `--run` names, or without it all those in `--train_dir`."""
    train_dir, suffix = absolute(settings.train_dir), settings.experiment_suffix
    if not settings.run:
        paths = sorted(train_dir.glob(f"*/launch*/{manifest.NAME}"))
        every = filter(None, (manifest.read(path.parent) for path in paths))
        if found := [each for each in every if suffix in ("", each.sweep.suffix)]:
            return found
        raise UsageError(f"No sweep has been launched in {train_dir}. Check --train_dir.")
    for folder in (absolute(settings.run), train_dir / settings.run):
        if named := in_folder(folder, suffix):
            return [named]
    name = describe(settings).sweep.name
    if named := in_folder(train_dir / name, suffix):
        return [named]
    raise UsageError(
        f"The sweep {name!r} has not been launched in {train_dir}. Check --train_dir and "
        "--experiment_suffix."
    )
