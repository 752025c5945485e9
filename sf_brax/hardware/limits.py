"""Cores and memory as a container or a Slurm job sees them, not as the host has them."""

import contextlib
import os
import resource

import psutil

from sf_brax.errors import UsageError
from sf_brax.hardware import system

_OPEN_FILES = 4096


def usable_cores() -> int:
    """Efficiency cores are left out: every pass of a network would wait for them."""
    limits = [system.fast_cores(), *system.core_quotas()]
    if told := os.environ.get(system.CORES_VARIABLE, "").strip():
        if not (told.isdecimal() and int(told) > 0):
            raise UsageError(f"{system.CORES_VARIABLE} must be a number of cores, not {told!r}.")
        limits[0] = min(int(told), len(system.allowed_cores()))
    return max(min(limits), 1)


def usable_memory() -> int:
    limits = [int(psutil.virtual_memory().available), *system.memory_limits()]
    if (mapped := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(mapped)  # `ulimit -v`
    return min(limits)


def allow_open_files() -> None:
    """macOS starts with a limit of 256, and each worker takes about ten."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
