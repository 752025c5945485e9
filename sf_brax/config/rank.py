"""This process's place among the tasks that torchrun or srun started."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

from sf_brax.errors import UsageError

MAX_RANKS = 256
_FIRST_PORT, _PORTS = 20_000, 10_000  # below the range that the kernel hands out


@dataclass(frozen=True)
class Rank:
    index: int
    count: int
    address: str  # of the store at which the ranks meet
    port: int
    hosts_store: bool
    by_srun: bool
    local_index: int
    local_count: int  # the ranks that share this process's cores
    max_cores: int | None = None

    def cores(self, usable: int) -> int:
        return min(max(usable // self.local_count, 1), self.max_cores or usable)


def first_host(node_list: str) -> str:
    """Return the first host of a Slurm list such as `gpu[03-05,09],cpu1`."""
    return re.sub(r"\[(\d+)[^]]*]", r"\1", node_list).partition(",")[0]


def _number(environ: Mapping[str, str], name: str, default: int | None = None) -> int:
    text = environ.get(name, "").strip()
    if not text and default is not None:
        return default
    if not text.isdecimal():
        raise _refuse(f"{name} must be a whole number, not {text!r}")
    return int(text)


def _refuse(cause: str) -> UsageError:
    return UsageError(f"Cannot join the other ranks: {cause}. --distributed=False trains alone.")


def _by_torchrun(environ: Mapping[str, str]) -> Rank:
    index = _number(environ, "RANK")
    return Rank(
        index=index,
        count=_number(environ, "WORLD_SIZE"),
        address=environ["MASTER_ADDR"],
        port=_number(environ, "MASTER_PORT"),
        hosts_store=index == 0 and environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True",
        by_srun=False,
        local_index=_number(environ, "LOCAL_RANK", 0),
        local_count=max(_number(environ, "LOCAL_WORLD_SIZE", 1), 1),
    )


def _by_srun(environ: Mapping[str, str]) -> Rank:
    index = _number(environ, "SLURM_PROCID")
    step = 101 * _number(environ, "SLURM_JOB_ID", 0) + _number(environ, "SLURM_STEP_ID", 0)
    return Rank(
        index=index,
        count=_number(environ, "SLURM_STEP_NUM_TASKS"),
        address=environ.get("MASTER_ADDR") or first_host(environ.get("SLURM_STEP_NODELIST", "")),
        port=_number(environ, "MASTER_PORT", _FIRST_PORT + step % _PORTS),
        hosts_store=index == 0,
        by_srun=True,
        local_index=_number(environ, "SLURM_LOCALID", 0),
        local_count=1,  # Slurm shares the cores out itself
        max_cores=_number(environ, "SLURM_CPUS_PER_TASK", 0) or None,
    )


def _is_typed_into_a_shell(environ: Mapping[str, str]) -> bool:
    """Detect a shell like `srun -n4 --pty bash`, where only task 0 has a terminal and runs this.

    A shell that is typed into gives each command a process group of its own. A script does not.
    """
    if "SLURM_PTY_PORT" not in environ or environ.get("SLURM_PROCID") != "0":
        return False
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))  # not in a further step
    except OSError:
        return False
    try:
        return os.getpgid(_number(environ, "SLURM_TASK_PID", 0)) != os.getpgrp()
    except OSError:  # a container hides the task
        return True


def find_rank(environ: Mapping[str, str]) -> Rank | None:
    """Return the rank, or `None` if alone. torchrun wins, since srun may have started it."""
    if {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= environ.keys():
        rank = _by_torchrun(environ) if _number(environ, "WORLD_SIZE") > 1 else None
    else:
        has_peers = _number(environ, "SLURM_STEP_NUM_TASKS", 1) > 1
        rank = _by_srun(environ) if has_peers and not _is_typed_into_a_shell(environ) else None
    if rank and not rank.index < rank.count <= MAX_RANKS:
        raise _refuse(f"this is rank {rank.index} of {rank.count}, and the limit is {MAX_RANKS}")
    if rank and not (rank.address and 0 < rank.port < 2**16):
        raise _refuse(f"{rank.address}:{rank.port} is no address. Set MASTER_ADDR and MASTER_PORT")
    return rank
