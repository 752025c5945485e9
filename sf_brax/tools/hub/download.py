"""A download brings a run back from the Hub. Everything in it is a stranger's until checked."""

import contextlib
import json
import logging
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from sf_brax import extras
from sf_brax.config.learning import ModelSettings
from sf_brax.config.option import options_of
from sf_brax.envs import names as env_names
from sf_brax.errors import Failed, UsageError
from sf_brax.files import write_atomically
from sf_brax.processes.service import never
from sf_brax.runs import checkpoint_files, config_file, policy_files
from sf_brax.runs.directory import RunDirectory
from sf_brax.settings.places import run_folder
from sf_brax.tools.hub.place import (
    MAX_CONFIG_BYTES,
    Place,
    furthest,
    genes_policy,
    is_checkpoint,
    is_milestone,
    local_files,
    travels,
)
from sf_brax.tools.hub.repository import Listing, Repository
from sf_brax.tools.hub.safe_config import safe_config

log = logging.getLogger(__name__)
_CONFIGS = (config_file.NAME, "cfg.json")  # the second is Sample Factory 2.0's
_MAX_BYTES, _MAX_FILES = 10_000_000_000, 2000
_IDENTITY = ("env", "pipeline", "seed", *options_of(ModelSettings), "run_id")
_OTHER_EXPERIMENT = "Choose another --experiment or --train_dir."


def _source(typed: Mapping[str, Any]) -> Place:
    """`--hf_folder` counts unless the name has a folder, or it belongs to another repository."""
    parts = typed["load_from_hub"].strip("/").split("/")
    repository, folder = "/".join(parts[:2]), "/".join(parts[2:])
    if "://" in typed["load_from_hub"]:
        repository = typed["load_from_hub"]
    if not folder and typed.get("hf_repository") in (None, "", repository):
        folder = typed.get("hf_folder", "")
    return Place.checked(repository, folder, "--load_from_hub")


def with_experiment(typed: Mapping[str, Any]) -> dict[str, Any]:
    """A download that was given no name takes the last part of its own."""
    if "env" in typed or "experiment" in typed:
        return dict(typed)
    return {**typed, "experiment": str(_source(typed)).rpartition("/")[2]}


def _wanted(listing: Listing, place: Place) -> list[str]:
    """List the config, then the rest, with the checkpoints last. Milestones stay on the Hub."""
    sizes = listing.sizes
    config = next((name for name in _CONFIGS if name in sizes), None)
    checkpoints = [name for name in sizes if is_checkpoint(name) and not is_milestone(name)]
    if not (config and checkpoints):
        folders = {name.partition("/checkpoint_p")[0] for name in sizes if "/checkpoint_p" in name}
        runs = ", ".join(repr(f"{place}/{folder}") for folder in sorted(folders)[:20])
        hint = f" Pass one of its runs to --load_from_hub: {runs}." if runs else ""
        raise UsageError(f"{place} has no run: a config.json and checkpoint_p0/*.pth.{hint}")
    names = [config, *(name for name in sizes if travels(name) and not is_checkpoint(name))]
    names += checkpoints
    size = sum(sizes[name] for name in names)
    largest_config = max(sizes[name] for name in names if name.endswith(".json"))
    if largest_config > MAX_CONFIG_BYTES or size > _MAX_BYTES or len(names) > _MAX_FILES:
        raise UsageError(
            f"{place} is too large to be a run. The limits are {_MAX_BYTES / 1e9:g} GB, "
            f"{_MAX_FILES:,} files, and {MAX_CONFIG_BYTES / 1e6:g} MB for the config."
        )
    return names


@contextlib.contextmanager
def _blaming(place: Place, staging: Path) -> Iterator[None]:
    """Errors about a file in `staging` become errors about the run on the Hub."""
    try:
        yield
    except UsageError as error:
        cause = str(error).partition(" Correct the file")[0]  # that advice is for a local run
        cause = cause.replace(f"{staging}/files/", "").replace(f"{staging}/", "")
        raise UsageError(f"Cannot use the run in {place}. {cause}") from None


def _staged_config(downloaded: Path, staging: Path, typed: Mapping[str, Any]) -> Mapping[str, Any]:
    values = safe_config(downloaded.read_bytes(), typed)
    (staging / config_file.NAME).write_text(json.dumps(values, indent=2) + "\n")
    saved = config_file.read(staging)
    assert saved is not None
    return saved.values


def _verify(files: Mapping[str, Path]) -> None:
    for name, path in files.items():
        if (policy := genes_policy(name)) is not None:
            policy_files.read(path.parent, policy)  # accepts only numbers, for known settings
        elif is_checkpoint(name):
            frames = checkpoint_files.load(path).contents.env_steps
            if frames != furthest([name]):
                raise UsageError(f"{name} holds {frames} frames, which is not what its name says.")


def _check_same_run(theirs: Mapping[str, Any], run: Path, names: Iterable[str]) -> None:
    ours = config_file.read(run)
    for name in names if ours or local_files(run) else ():
        here = ours.values.get(name) if ours else None
        moved = name == "env" and here and env_names.continues(here, theirs["env"])
        is_known = theirs.get(name) is not None or name == "run_id"  # only older runs have no id
        if is_known and theirs.get(name) != here and not moved:
            raise UsageError(
                f"{run} holds another run than the download: --{name} is {here} here, and "
                f"{theirs.get(name)} there. {_OTHER_EXPERIMENT}"
            )


def _install(files: Mapping[str, Path], directory: RunDirectory) -> None:
    """Add files and replace none. The config goes first, so a kill leaves a run to fill up."""
    directory.claim("resume")
    try:
        for name, downloaded in files.items():
            if not (path := directory.path / name).exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(path, downloaded.read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot write to {directory.path}: {error.strerror}.") from None


def _fetch(repository: Repository, typed: Mapping[str, Any], run: Path, staging: Path) -> None:
    place, listing = repository.place, repository.look()
    config, *names = _wanted(listing, place)
    here, there = furthest(local_files(run)), furthest(names)
    with _blaming(place, staging):
        downloaded = repository.download(listing, [config], staging / "files")[config]
        theirs = _staged_config(downloaded, staging, typed)
    for name in typed.keys() & theirs.keys() & {"pipeline"}:
        if theirs[name] != typed[name]:
            raise UsageError(
                f"{place} was trained with --{name}={theirs[name]}, not {typed[name]}."
            )
    if here >= there:  # as when a job is requeued, which may have typed a seed of its own
        _check_same_run(theirs, run, (name for name in _IDENTITY if name not in typed))
        log.info("Downloading nothing: %s is at %d frames, and %s at %d", run, here, place, there)
        return
    _check_same_run(theirs, run, _IDENTITY)
    with contextlib.closing(RunDirectory(run)) as directory:
        directory.inspect("resume")
        log.info("Downloading %s...", listing.url)
        files = repository.download(listing, names, staging / "files")
        with _blaming(place, staging):
            _verify(files)
        _install({config_file.NAME: staging / config_file.NAME, **files}, directory)
    log.info("Downloaded the run at %d frames to %s", there, run)


def fetch(typed: Mapping[str, Any], stopping: Callable[[], bool] = never) -> None:
    """Fill the experiment's folder from `--load_from_hub`, unless it is as far on already."""
    place, run = _source(typed), run_folder(typed)
    if typed.get("restart_behavior", "resume") != "resume" or typed.get("init_from"):
        raise UsageError(
            "--load_from_hub goes on with a run, so it excludes --init_from and a "
            f"--restart_behavior other than resume. {_OTHER_EXPERIMENT}"
        )
    extras.require("hub", "--load_from_hub")
    is_needed = furthest(local_files(run)) < 0
    try:
        with (
            tempfile.TemporaryDirectory(prefix="sf_brax_") as staging,
            contextlib.closing(Repository(place, stopping, patient=is_needed)) as repository,
        ):
            _fetch(repository, typed, run, Path(staging))
    except Failed as cause:
        if stopping():
            return
        if not cause.passing or furthest(local_files(run)) < 0:
            raise UsageError(f"Cannot download {place}. {cause}") from None
        log.warning("Cannot download %s. %s Going on with the run in %s.", place, cause, run)
