"""Cores and memory as a container or a Slurm job sees them, not as the host has them."""

import math
import os
import resource
from collections.abc import Iterator
from pathlib import Path

import psutil


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's control groups and their ancestors, in version 1 and version 2."""
    for line in _words(Path("/proc/self/cgroup")):
        _, controllers, name = [*line.split(":", 2), "", ""][:3]
        if not controllers or controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            yield from (Path("/sys/fs/cgroup", controllers, part) for part in (own, *own.parents))


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0))
    for group in _cgroups("cpu"):
        quota = _words(group / "cpu.max")
        quota = quota or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        if len(quota) == 2 and quota[0].isdigit():
            cores = min(cores, math.ceil(int(quota[0]) / int(quota[1])))
    return max(cores, 1)


def usable_memory() -> int:
    limits = [int(psutil.virtual_memory().available)]
    for group in _cgroups("memory"):
        words = _words(group / "memory.max") + _words(group / "memory.limit_in_bytes")
        limits += [int(word) for word in words if word.isdigit()]
    if (mapped := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(mapped)  # `ulimit -v`
    return min(limits)


def out_of_memory_kills() -> int:
    """How many processes the kernel has killed for lack of memory, since it started."""
    words = _words(Path("/proc/vmstat"))
    return int(words[words.index("oom_kill") + 1]) if "oom_kill" in words else 0


def cpu_traits() -> frozenset[str]:
    """Its maker, such as `AuthenticAMD`, and its features, such as `avx512f`, among other words."""
    return frozenset(_words(Path("/proc/cpuinfo")))


def cpu_has_bf16() -> bool:
    """Whether this CPU multiplies bfloat16 matrices natively."""
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(cpu_traits())
