"""`train` checks the request and the data, takes the run's folder, and trains."""

import contextlib
import logging
from collections.abc import Mapping
from typing import Any

from sf_brax.errors import UsageError
from sf_brax.hardware.devices import use_gpu
from sf_brax.hardware.limits import usable_memory
from sf_brax.processes.signals import StopRequest
from sf_brax.runs import config_file
from sf_brax.runs.directory import RunDirectory
from sf_brax.runs.log import STOPPED, RunLog
from sf_brax.world_model import loader, stored
from sf_brax.world_model.settings import TrainConfig

log = logging.getLogger(__name__)


def _check_memory(config: TrainConfig) -> None:
    """Refuse settings that exceed the memory, by a low estimate of one step's activations."""
    learning, shape = config.learning, config.shape
    needed = (
        4 * learning.batch_size * learning.horizon * (9 * shape.hidden_size + 4 * shape.latent_size)
    )
    if needed > (available := usable_memory()):
        raise UsageError(
            f"These settings need at least {needed / 1e9:,.1f} GB of memory, and "
            f"{available / 1e9:,.1f} GB is available. Lower --batch_size, --horizon or "
            "--hidden_size."
        )


def _stopped(number: int) -> int:
    log.info(STOPPED)
    return 128 + number


def run(typed: Mapping[str, Any], run_log: RunLog) -> int:
    directory = RunDirectory(stored.folder_of(typed))
    with contextlib.closing(directory), StopRequest().listening() as stop:
        directory.inspect(typed.get("restart_behavior", "resume"))
        request = stored.checked(typed)
        config, dataset, resumed = request.config, request.dataset, request.resumed
        if not (on_gpu := use_gpu(config.run.device)):
            _check_memory(config)
        splits = dataset.splits(config.shape.history, config.learning.horizon)
        total = config.learning.epochs * loader.steps_per_epoch(
            splits[0], config.learning.batch_size
        )
        if resumed and resumed.contents.env_steps >= total:
            log.info("%s is finished. Raise --epochs to go on.", config.folder)
            return 0
        if dataset.manifest.steps < dataset.manifest.recording["steps"]:
            log.warning("%s is incomplete. If it grows, this run cannot resume.", dataset.folder)
        windows = f"{splits[0].counts.sum():,}"
        log.info(
            "Training in %s on %s windows, with seed %d", config.folder, windows, config.run.seed
        )
        if request.changes:
            log.info("Settings that differ from the last start: %s", request.changes)
        if found := resumed or request.weights:
            log.info("Loading state from checkpoint %s...", found.path)
        from sf_brax.world_model.reporter import Reporter  # these are slow to import
        from sf_brax.world_model.training import Training

        training = Training(request, splits, total, on_gpu)
        if stop.signal:
            return _stopped(stop.signal)
        directory.claim(config.run.restart_behavior)
        config_file.write(config.folder, request.document)
        directory.go_live()
        if resumed:
            resumed.set_aside_passed_over()
        run_log.append_to(directory.log_path)
        steps = range(training.learner.steps, total)
        reporter = Reporter(config, directory, request.document["env"], steps, run_log)
        try:
            training.run(reporter, stop.is_requested)
        finally:
            saved = reporter.close(training.learner.steps, stop.is_requested)
        if not saved:
            raise OSError(
                "The last checkpoint could not be saved. A resume starts from an earlier one."
            )
        return _stopped(stop.signal) if stop.signal and training.learner.steps < total else 0
