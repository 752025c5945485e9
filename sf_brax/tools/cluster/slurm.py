"""Slurm's commands. None needs the accounting database."""

import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sf_brax.errors import UsageError

DEFAULT_ARRAY_SIZE = 1001
_ENDED = (
    "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED REVOKED"
    " TIMEOUT"
)


class SlurmError(Exception):
    """A Slurm command failed."""


@dataclass(frozen=True)
class ArrayTask:
    """One task of an array, as the queue shows it."""

    job: str
    task: int
    state: str
    reason: str
    submission: int

    @property
    def is_active(self) -> bool:
        return self.state not in _ENDED.split()


def _call(command: Sequence[str], environment: Mapping[str, str]) -> str:
    # These variables are defaults for the commands' filters, and would hide a sweep's jobs.
    kept = {k: v for k, v in environment.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", env=kept
        )
    except FileNotFoundError:
        raise UsageError(
            f"Slurm's {command[0]} is not on the PATH. Run this on the cluster's login node."
        ) from None
    if result.returncode:
        raise SlurmError(f"{command[0]} failed: {' '.join(result.stderr.split())}")
    return result.stdout


def array_size(environment: Mapping[str, str]) -> int:
    """Return how many tasks an array may have, counting from task 0."""
    config = _call(["scontrol", "show", "config"], environment)
    limits = re.findall(r"(?:^MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", config, re.MULTILINE)
    if not (size := min(map(int, limits), default=DEFAULT_ARRAY_SIZE)):
        raise SlurmError("This cluster allows no job arrays: its MaxArraySize is 0.")
    return size


def submit(command: Sequence[str], environment: Mapping[str, str]) -> str:
    """Submit a job, and return its id."""
    output = _call(command, environment)
    if not (ids := re.findall(r"^(\d+)(?:;.*)?$", output, re.MULTILINE)):
        raise SlurmError(f"sbatch gave no job id, but {output!r}.")
    return str(ids[-1])


def queue(job_name: str, environment: Mapping[str, str]) -> list[ArrayTask]:
    """Return the tasks of that name, with those that ended in the last few minutes.

    A task's script tells its submission, so a job counts even if `sbatch` never reported its id.
    """
    filters = ["--all", "--states=all", f"--name={job_name}"]
    command = ["squeue", "--noheader", "--array", *filters, "--format=%F|%K|%T|%r|%o"]
    lines = re.findall(
        r"^(\d+)\|(\d+)\|(\w+)\|(.*?)\|.*_(\d+)\.sh *$", _call(command, environment), re.MULTILINE
    )
    return [ArrayTask(job, int(task), state, why, int(n)) for job, task, state, why, n in lines]


def cancel(jobs: Sequence[str], environment: Mapping[str, str]) -> None:
    _call(["scancel", "--quiet", *jobs], environment)
