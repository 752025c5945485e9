"""`record` fills a dataset part by part, so that a kill loses only the part under way."""

import contextlib
import dataclasses
import logging
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sf_brax.config.option import settings_of
from sf_brax.config.settings import OPTIONS
from sf_brax.errors import UsageError
from sf_brax.files import TEMPORARY_PATTERN, write_atomically
from sf_brax.hardware.devices import use_gpu
from sf_brax.processes.signals import StopRequest
from sf_brax.runs.checkpoint_files import Found
from sf_brax.runs.directory import RunDirectory
from sf_brax.runs.log import STOPPED, RunLog
from sf_brax.world_model import manifest as manifests
from sf_brax.world_model.dataset import count_windows
from sf_brax.world_model.manifest import POLICIES, DatasetManifest
from sf_brax.world_model.settings import RecordSettings
from sf_brax.world_model.source import ENV_CHANGES, describe, with_moved_env

log = logging.getLogger(__name__)
_MAX_EPISODE_BYTES = 200 << 20


def _check_same_recording(
    folder: Path, manifest: DatasetManifest, typed: Mapping[str, Any]
) -> None:
    earlier = manifest.recording | {k: OPTIONS[k].parse(manifest.source[k]) for k in ENV_CHANGES}
    for name in sorted(typed.keys() & earlier.keys()):
        if typed[name] != earlier[name]:
            raise UsageError(
                f"{folder} was recorded with --{name}={earlier[name]}, not {typed[name]}. Choose "
                "another --output."
            )


def _sound(folder: Path, manifest: DatasetManifest) -> DatasetManifest:
    """Return the manifest without the parts that have a damaged shard."""
    damaged = set()
    for shard in manifest.shards:
        try:
            count_windows(folder, manifest, shard, 0)
        except UsageError:
            log.warning("The shard %s is damaged, and is recorded again.", folder / shard.file)
            damaged.add(shard.part)
    return dataclasses.replace(
        manifest, shards=[x for x in manifest.shards if x.part not in damaged]
    )


def _check_room(folder: Path, manifest: DatasetManifest) -> None:
    size, env = manifest.row_type.itemsize, manifest.config.env
    if env.episode_length // env.action_repeat * size > _MAX_EPISODE_BYTES:
        raise UsageError(
            f"An episode may take {_MAX_EPISODE_BYTES >> 20} MB. Lower --episode_length."
        )
    needed = (manifest.recording["steps"] - manifest.steps) * size
    free = shutil.disk_usage(next(x for x in (folder, *folder.parents) if x.exists())).free
    if needed > free:
        raise UsageError(
            f"These steps take {needed / 1e9:,.1f} GB, and {folder} has {free / 1e9:,.1f} GB free. "
            "Lower --steps, or choose another --output."
        )


def _check_unused(folder: Path) -> None:
    """A start that was killed may have left the policies, and nothing else."""
    leftovers = {folder / POLICIES, folder / ".lock", *folder.glob(TEMPORARY_PATTERN)}
    if folder.is_dir() and set(folder.iterdir()) - leftovers:
        raise UsageError(f"{folder} has files but is not a dataset. Choose another --output.")


def run(typed: Mapping[str, Any], run_log: RunLog) -> int:
    run_log.append_to(None)
    settings = settings_of(RecordSettings, typed)
    for name in ("experiment", "output"):
        if not typed.get(name):
            raise UsageError(f"--{name} is needed. See --help.")
    folder = Path(os.path.abspath(os.path.expanduser(settings.output)))
    on_gpu = use_gpu(settings.device)
    directory = RunDirectory(folder, flag="--output")
    with contextlib.closing(directory), StopRequest().listening() as stop:
        directory.inspect("resume")
        policies: list[Found] = []
        if manifest := manifests.read(folder):
            _check_same_recording(folder, manifest, typed)
            manifest = _sound(folder, with_moved_env(manifest, typed))
        else:
            _check_unused(folder)
            manifest, policies = describe(typed)
        _check_room(folder, manifest)
        from sf_brax.world_model.parts import Parts  # imports torch

        parts = Parts(folder, manifest, on_gpu)
        directory.claim("resume")
        (folder / POLICIES).mkdir(exist_ok=True)
        for found in policies:  # the run may delete its own, and the dataset may move
            write_atomically(folder / POLICIES / found.path.name, found.data)
        manifest.write(folder)
        for part in parts.missing():
            shards = parts.record(part, stop.is_requested)
            if shards is None:
                log.info(STOPPED)
                return 128 + (stop.signal or 0)
            shards = sorted([*manifest.shards, *shards], key=lambda shard: shard.file)
            manifest = dataclasses.replace(manifest, shards=shards)
            manifest.write(folder)
            log.info("Recorded %s of %s steps", *(f"{x:,}" for x in (manifest.steps, parts.steps)))
    episodes = sum(shard.episodes for shard in manifest.shards)
    log.info(
        "%s has %s steps in %s episodes, of which %.0f%% succeed",
        *(folder, f"{manifest.steps:,}", f"{episodes:,}"),
        100 * sum(shard.successes for shard in manifest.shards) / episodes,
    )
    return 0
