"""Checks a request to train against the disk and the machine. It changes nothing on disk."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sf_brax.algo.layout import Layout
from sf_brax.config.option import options_of
from sf_brax.config.resolve import resolve, run_location
from sf_brax.config.settings import Config, ModelSettings
from sf_brax.config.validate import validate
from sf_brax.envs.shape import EnvShape
from sf_brax.errors import UsageError
from sf_brax.hardware.devices import use_gpu
from sf_brax.hardware.limits import usable_memory
from sf_brax.runs import checkpoint_files, config_file
from sf_brax.runs.checkpoint_files import Found
from sf_brax.runs.directory import RunDirectory
from sf_brax.workers.job import Start, host_memory_needed

log = logging.getLogger(__name__)
_SMALLEST_ENV = EnvShape(4, 1, ())


@dataclass(frozen=True)
class Plan:
    config: Config
    document: dict[str, Any]  # the new `config.json`
    directory: RunDirectory
    on_gpu: bool
    found: Found | None
    start: Start

    @property
    def resumed(self) -> Found | None:
        """The checkpoint, unless only its weights are wanted."""
        return None if self.start.weights_only else self.found

    @property
    def env_steps(self) -> int:
        return self.resumed.contents.env_steps if self.resumed else 0

    def check_sizes(self, shape: EnvShape) -> None:
        """The checks that need the env's sizes."""
        if self.found:
            layout = Layout(self.config.model, shape.obs_size, shape.action_size)
            self.found.check_shapes(layout.shapes())
        _check_memory(self.config, shape, self.on_gpu)


def _check_memory(config: Config, shape: EnvShape, on_gpu: bool) -> None:
    needed, available = host_memory_needed(config, shape, on_gpu), usable_memory()
    if needed > available:
        raise UsageError(
            f"These settings need at least {needed / 1e9:,.1f} GB of memory, and "
            f"{available / 1e9:,.1f} GB is available. Lower --env_agents, --num_workers, "
            "--rollout, --batch_size or the layers' widths."
        )


def _find_source(name: str, train_dir: str) -> tuple[Found, dict[str, Any]]:
    """The checkpoint that `--init_from` names, and its run's model settings if they are there."""
    places = [Path(train_dir, name), Path(name).expanduser()]
    for place in places:
        found = checkpoint_files.load(place) if place.is_file() else checkpoint_files.newest(place)
        if found:
            folders = (config_file.read(folder) for folder in found.path.absolute().parents[1:3])
            saved = next(filter(None, folders), None)
            values = saved.values if saved else {}
            return found, {k: values[k] for k in options_of(ModelSettings) if k in values}
    raise UsageError(f"--init_from={name}: there is no checkpoint in {places[0]} or {places[1]}.")


def _plan(typed: Mapping[str, Any], command_line: str, directory: RunDirectory) -> Plan:
    resuming = typed.get("restart_behavior", "resume") == "resume"
    saved = config_file.read(directory.path) if resuming else None
    config = resolve(typed, saved)
    found = (
        checkpoint_files.newest(directory.path, config.save.load_checkpoint_kind)
        if resuming
        else None
    )
    start = Start()
    if found:
        found.check_env(config.env.env, config.env.pipeline)
        if "init_from" in typed and typed["init_from"] != (saved and saved.values.get("init_from")):
            raise UsageError(
                f"--init_from starts a new experiment, but {directory.path} already has "
                "checkpoints. Choose another --experiment, or pass --restart_behavior=restart."
            )
        best = checkpoint_files.best_metric(directory.path, config.save.save_best_metric)
        start = Start(
            found.data, False, "learning_rate" in typed, start.best if best is None else best
        )
    elif config.run.init_from:
        found, model = _find_source(config.run.init_from, config.run.train_dir)
        config = resolve({**model, **typed}, saved)
        start = Start(found.data, weights_only=True)
    elif saved:
        log.warning("%s has no checkpoint yet, so training starts from scratch.", directory.path)
    validate(config)
    on_gpu = use_gpu(config.placement.device, config.placement.actor_worker_gpus)
    _check_memory(config, _SMALLEST_ENV, on_gpu)
    document = config_file.document(config, command_line, {*typed, *(saved.typed if saved else ())})
    return Plan(config, document, directory, on_gpu, found, start)


@contextlib.contextmanager
def planned(typed: Mapping[str, Any], command_line: str) -> Iterator[Plan]:
    """The plan, during which no other run can take an experiment that exists."""
    location = run_location(typed)
    directory = RunDirectory(Path(location["train_dir"], location["experiment"]))
    with contextlib.closing(directory):
        directory.inspect(typed.get("restart_behavior", "resume"))
        yield _plan(typed, command_line, directory)
