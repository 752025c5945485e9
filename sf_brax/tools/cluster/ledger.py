"""The ledger records what has been submitted, and how each run's latest attempt went.

No file has two writers: launchers write the submissions, under a lock, and whoever runs a run
writes its outcome.
"""

import dataclasses
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from sf_brax.tools.cluster import locks, stored
from sf_brax.tools.cluster.manifest import Manifest


@dataclass(frozen=True)
class Submission:
    """One job array, or one launch of processes."""

    number: int
    backend: str
    runs: list[int]
    offset: int = 0  # a run's index, less its task's
    workdir: str = ""  # of its script and logs, if that is not the sweep's own
    job: str | None = None  # Slurm's id, once `sbatch` has given one
    cancelled: bool = False


@dataclass(frozen=True)
class AttemptRecord:
    submission: int
    digest: str  # of the run's entry in the manifest
    started: float  # seconds since the epoch
    exit_code: int | None = None  # none until it has ended
    frames: int = 0
    stalls: int = 0  # attempts in a row that were requeued without a new frame


class Ledger:
    def __init__(self, manifest: Manifest) -> None:
        self._folder, self._tag = manifest.folder, manifest.tag
        self.state = self._folder / "state"

    def exclusive(self) -> AbstractContextManager[int]:
        """Hold the lock from looking at what is active until the new submissions are on record."""
        return locks.holding(self.state / "lock")

    def launcher_lock(self, submission: Submission) -> Path:
        """Return the lock that a launch of processes holds while it or any of its runs lives."""
        return self.state / f"launcher_{submission.number}.lock"

    def workdir(self, submission: Submission) -> Path:
        return Path(submission.workdir or self._folder / "logs")

    def log_prefix(self, submission: Submission) -> Path:
        return self.workdir(submission) / f"{self._tag}_{submission.number}_"

    def log(self, submission: Submission, index: int) -> Path:
        return Path(f"{self.log_prefix(submission)}{index - submission.offset}.out")

    def script(self, submission: Submission) -> Path:
        return self.workdir(submission) / f"sbatch_{self._tag}_{submission.number}.sh"

    def stop_file(self, index: int) -> Path:
        """Return the file with the signal that a run's batch script has received."""
        return self.state / f"{index}.stop"

    def exit_file(self, index: int) -> Path:
        """Return the file with the exit code for a run's batch script, which clears it first."""
        return self.state / f"{index}.exit"

    def submissions(self) -> dict[int, Submission]:
        """Return the submissions by number, oldest first."""
        path = self.state / "submissions.json"
        entries = stored.read(path, lambda values: [Submission(**e) for e in values["submissions"]])
        return {entry.number: entry for entry in entries or ()}

    def next_number(self) -> int:
        return max(self.submissions(), default=0) + 1

    def record(self, *changed: Submission) -> None:
        entries = self.submissions() | {entry.number: entry for entry in changed}
        values = {"submissions": [dataclasses.asdict(entry) for entry in entries.values()]}
        stored.write(self.state / "submissions.json", values)

    def outcome(self, index: int) -> AttemptRecord | None:
        return stored.read(self.state / f"{index}.json", lambda values: AttemptRecord(**values))

    def record_outcome(self, index: int, outcome: AttemptRecord) -> None:
        stored.write(self.state / f"{index}.json", dataclasses.asdict(outcome))
