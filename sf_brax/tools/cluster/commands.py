"""The commands that launch a sweep and cancel it."""

import contextlib
import logging
import os
import time
from dataclasses import dataclass, replace

from sf_brax.errors import UsageError
from sf_brax.tools.cluster import freeze, locate, manifest, slurm, status, variables
from sf_brax.tools.cluster.arrays import Arrays
from sf_brax.tools.cluster.ledger import Ledger
from sf_brax.tools.cluster.manifest import Manifest
from sf_brax.tools.cluster.processes import Processes
from sf_brax.tools.cluster.settings import LaunchRequest
from sf_brax.tools.cluster.states import RunState, Stage, survey
from sf_brax.tools.cluster.sweep import Description, as_flags
from sf_brax.tools.cluster.trainers import Checked

log = logging.getLogger(__name__)
_CANCEL_SECONDS = 120


@dataclass(frozen=True)
class _Plan:
    manifest: Manifest
    is_first: bool
    configs: dict[int, Checked]  # of the runs to start
    active: list[RunState]
    backend: Arrays | Processes | None  # none if there is nothing to start


def _described(request: LaunchRequest) -> tuple[Manifest, Description]:
    """Return the sweep as the command line gives it, which need not be as it was frozen."""
    settings = request.sweep
    if not settings.run:
        raise UsageError("--run is needed: a TOML file, or a module with a RUN_DESCRIPTION.")
    train_dir = locate.absolute(settings.train_dir)
    if frozen := locate.in_folder(locate.absolute(settings.run), settings.experiment_suffix):
        train_dir, description = frozen.train_dir, Description(frozen.sweep, frozenset())
    else:
        description = locate.describe(settings)
    if varied := description.axes & request.overrides.keys():
        raise UsageError(f"--{min(varied)} is in the sweep's grid, so change it there.")
    sweep = description.sweep.with_flags(as_flags(request.overrides))
    return Manifest(train_dir, sweep), replace(description, sweep=sweep)


def _plan(request: LaunchRequest, described: Manifest, description: Description) -> _Plan:
    """Check all that can be checked, and write nothing."""
    if frozen := manifest.read(described.folder):
        if change := freeze.difference(frozen.sweep, description):
            log.warning(
                "The sweep has changed since it was frozen: %s. Its runs go on as in %s. For the "
                "changed sweep, pass another --experiment_suffix.",
                *(change, frozen.folder / manifest.NAME),
            )
        if any("restart_behavior" in run.flags for run in described.sweep.runs):
            log.warning("--restart_behavior applies to a sweep's first launch only.")
        states = survey(frozen)
        idle = [s.index for s in states if not s.is_active and s.state is not Stage.FINISHED]
        chosen, configs = frozen, freeze.check(frozen, idle)
    else:
        states, configs = [], freeze.check(described, range(len(described.sweep.runs)))
        chosen = freeze.frozen(described, configs)
    runs = [chosen.sweep.runs[index] for index in configs]
    environment = variables.carrying(os.environ, description.variables, runs)
    kind = Arrays if request.sweep.backend == "slurm" else Processes
    backend = kind(request, chosen, configs, environment) if configs else None
    return _Plan(chosen, not frozen, configs, [s for s in states if s.is_active], backend)


def launch(request: LaunchRequest) -> int:
    """Start the runs that are neither finished, queued nor running, and return the exit code."""
    settings, print_only = request.sweep, request.slurm.slurm_print_only
    described, description = _described(request)
    with contextlib.ExitStack() as lifetime, contextlib.ExitStack() as deciding:
        # The lock needs the sweep's folder, which a sweep that is refused must not leave behind.
        is_new = not described.folder.exists()
        plan = _plan(request, described, description) if is_new or print_only else None
        if not print_only:
            deciding.enter_context(Ledger(described).exclusive())
        if not plan or (not print_only and manifest.read(described.folder)):
            plan = _plan(request, described, description)
        if plan.is_first and not print_only:
            freeze.clear_old_runs(plan.configs.values())
            plan.manifest.write()
        if isinstance(plan.backend, Processes):
            lifetime.enter_context(plan.backend.queued())
            deciding.close()
            stopped_by = plan.backend.run()
            lifetime.close()
            states = survey(plan.manifest)
            print(status.report(plan.manifest, states), flush=True)
            if stopped_by:
                return 128 + stopped_by
            if any(states[index].state is not Stage.FINISHED for index in plan.configs):
                return 1
            if not any(state.is_active for state in states):
                return int(any(state.state is not Stage.FINISHED for state in states))
        elif plan.backend:
            plan.backend.submit(plan.active)
        else:
            log.info("Nothing to start: every run is finished, queued or running.")
    if settings.watch and not print_only:
        return int(not status.watch([plan.manifest], settings.watch_interval))
    if plan.active and settings.backend == "processes" and not print_only:
        log.warning("Runs of an earlier launch have not finished. Pass --watch to wait for them.")
        return 1
    return 0


def cancel(frozen: Manifest) -> int:
    """End the queued and running runs, wait while they save, and return the exit code."""
    ledger = Ledger(frozen)
    with ledger.exclusive():
        active = [state for state in survey(frozen) if state.is_active]
        submissions = [state.submission for state in active if state.submission]
        ledger.record(*(replace(submission, cancelled=True) for submission in submissions))
        if jobs := sorted({state.job for state in active if state.job}):
            slurm.cancel(jobs, os.environ)
    log.info("Runs to cancel: %d", len(active))
    deadline = time.monotonic() + _CANCEL_SECONDS
    while left := sum(state.is_active for state in survey(frozen)):
        if time.monotonic() > deadline:
            log.error("Runs still active after %d s: %d", _CANCEL_SECONDS, left)
            return 1
        time.sleep(1)
    log.info("No run of %s is queued or running.", frozen.sweep.name)
    return 0
