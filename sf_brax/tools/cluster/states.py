"""Each run's state, from the ledger, Slurm's queue and the launchers' locks."""

import os
from dataclasses import dataclass, replace
from enum import StrEnum

from sf_brax.processes.signals import STOP_SIGNALS
from sf_brax.tools.cluster import locks, slurm
from sf_brax.tools.cluster.ledger import AttemptRecord, Ledger, Submission
from sf_brax.tools.cluster.log_tail import has_stopped
from sf_brax.tools.cluster.manifest import Manifest
from sf_brax.tools.cluster.slurm import ArrayTask


class Stage(StrEnum):
    NEW = "new"
    QUEUED = "queued"
    RUNNING = "running"
    FINISHED = "finished"
    STOPPED = "stopped"
    CANCELLED = "cancelled"
    FAILED = "failed"


@dataclass(frozen=True)
class RunState:
    index: int
    state: Stage
    note: str = ""
    submission: Submission | None = None
    outcome: AttemptRecord | None = None  # of an attempt in that submission
    job: str | None = None

    @property
    def is_active(self) -> bool:
        return self.state in (Stage.QUEUED, Stage.RUNNING)


def is_stop(exit_code: int) -> bool:
    """Tell whether a trainer that exits so was asked to stop."""
    return exit_code - 128 in STOP_SIGNALS


def _active(task: ArrayTask) -> tuple[Stage, str]:
    if task.state in ("RUNNING", "COMPLETING"):
        return Stage.RUNNING, ""
    reason = task.reason if task.state == "PENDING" else task.state
    return Stage.QUEUED, "" if reason == "None" else reason


def _ended(
    submission: Submission, outcome: AttemptRecord | None, task: ArrayTask | None
) -> tuple[Stage, str]:
    """Return the state of a run that is neither active nor finished."""
    code = outcome.exit_code if outcome else None
    verdict = task.state if task else ""
    if code == 0:
        return Stage.NEW, "edited or deleted since it finished"
    if code is not None and not is_stop(code):
        return Stage.FAILED, f"exit code {code}"
    if verdict == "CANCELLED" or (submission.cancelled and verdict != "FAILED"):
        return Stage.CANCELLED, ""
    if code is not None:
        return Stage.STOPPED, "" if verdict == "FAILED" else verdict
    if not outcome and not task and not submission.job:
        return Stage.NEW, ""
    return Stage.FAILED, verdict or ("no exit code" if outcome else "never started")


def _outlived_its_launcher(ledger: Ledger, submission: Submission, index: int) -> bool:
    """Tell whether a run stopped after its launcher died, so that no one recorded its exit code."""
    return submission.backend == "processes" and has_stopped(ledger.log(submission, index))


def survey(manifest: Manifest) -> list[RunState]:
    ledger = Ledger(manifest)
    indices = range(len(manifest.sweep.runs))
    submissions = ledger.submissions()
    latest = {index: each for each in submissions.values() for index in each.runs}
    outcomes = {index: ledger.outcome(index) for index in indices if index in latest}

    def is_finished(index: int) -> bool:
        outcome = outcomes.get(index)
        if not outcome or outcome.exit_code != 0:
            return False
        return outcome.digest == manifest.digest(index) and manifest.run_folder(index).is_dir()

    # A run's outcome is on disk before it leaves the queue, so outcomes are read again after it.
    unfinished = [index for index in outcomes if not is_finished(index)]
    tasks: dict[int, ArrayTask] = {}
    if any(latest[index].backend == "slurm" for index in unfinished):
        for task in sorted(slurm.queue(manifest.tag, os.environ), key=lambda task: task.is_active):
            own = submissions.get(task.submission)
            if own and own.job in (None, task.job):
                index = own.offset + task.task
                if task.is_active or latest.get(index) is own:
                    tasks[index] = task
    alive = {n for n, each in submissions.items() if locks.is_held(ledger.launcher_lock(each))}
    outcomes |= {index: ledger.outcome(index) for index in unfinished}

    def state_of(index: int) -> RunState:
        if not (submission := latest.get(index)):
            return RunState(index, Stage.NEW)
        outcome, task = outcomes[index], tasks.get(index)
        if outcome and outcome.submission != submission.number:
            outcome = None
        if outcome and is_finished(index):
            state, note = Stage.FINISHED, ""
        elif task and task.is_active:
            state, note = _active(task)
        elif submission.number in alive and outcome and outcome.exit_code is None:
            state, note = Stage.RUNNING, ""
        elif submission.number in alive and not outcome and not submission.cancelled:
            state, note = Stage.QUEUED, ""
        elif (
            outcome
            and outcome.exit_code is None
            and _outlived_its_launcher(ledger, submission, index)
        ):
            state, note = Stage.STOPPED, "its launcher was killed"
        else:
            if submission.backend == "slurm" and not ledger.exit_file(index).exists():
                outcome = outcome and replace(outcome, exit_code=None)  # of an earlier start
            state, note = _ended(submission, outcome, task)
        job = task.job if task else submission.job
        return RunState(index, state, note, submission, outcome, job)

    return [state_of(index) for index in indices]
