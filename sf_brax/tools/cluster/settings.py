"""The launcher's flags. Sample Factory's keep their names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sf_brax.config.option import option, options_of
from sf_brax.errors import UsageError

_SLURM_TIME = r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?"
_DURATION = r"(\d+(?:\.\d+)?)([smhd]?)"
_NAME = r"[\w.,:@+-]+"
_FORMS = {
    "slurm_partition": (_NAME, "a partition's name"),
    "slurm_account": (_NAME, "an account's name"),
    "slurm_qos": (_NAME, "a QOS's name"),
    "slurm_time": (_SLURM_TIME, "minutes, HH:MM:SS or D-HH:MM:SS"),
    "slurm_mem": (r"\d+(?:[KMGTkmgt][Bb]?)?", "a size such as 16G"),
    "slurm_timeout": (_DURATION, "seconds, or a duration such as 90m or 12h"),
}


@dataclass(frozen=True, kw_only=True)
class SweepSettings:
    """Sweep"""

    run: str = option("", "A TOML file, a module with a RUN_DESCRIPTION, or a sweep's folder")
    train_dir: str = option("train_dir", "Folder that holds the sweeps")
    experiment_suffix: str = option("", "Ends the folders' names, and so makes another sweep")
    backend: str = option("processes", "Where the runs go", choices=("processes", "slurm"))
    max_parallel: int | None = option(
        None, "Runs at a time (default: 4 or the cores; no limit on Slurm)", low=1
    )
    pause_between: float = option(1.0, "Seconds between starts, or between arrays", low=0, high=1e6)
    watch: bool = option(False, "Show the status until no run is queued or running")
    watch_interval: float = option(5.0, "Seconds between looks", low=0.1, high=1e6)


@dataclass(frozen=True, kw_only=True)
class MachineSettings:
    """With --backend=processes"""

    num_gpus: int | None = option(None, "GPUs to use (default: all)", low=0, high=1024)
    experiments_per_gpu: int = option(
        0, "Most runs on one GPU (0: no limit; -1: every run sees all GPUs)", low=-1
    )


@dataclass(frozen=True, kw_only=True)
class SlurmSettings:
    """With --backend=slurm"""

    slurm_partition: str | None = option(None, "Partition")
    slurm_account: str | None = option(None, "Account")
    slurm_qos: str | None = option(None, "Quality of service")
    slurm_time: str | None = option(None, "A task's time limit, as for sbatch --time")
    slurm_mem: str | None = option(None, "A task's memory, as for sbatch --mem")
    slurm_gpus_per_job: int | None = option(None, "GPUs per run (default: 1)", low=0)
    slurm_cpus_per_gpu: int | None = option(None, "Cores per GPU (default: 14)", low=1)
    slurm_cpus_per_job: int | None = option(
        None, "Cores per run (default: by its GPUs, or 2 if it has none)", low=1
    )
    slurm_warning_sec: int = option(
        120, "Save and requeue this long before the time limit", low=1, high=65535
    )
    slurm_timeout: str = option("0", "Also save and requeue after this long, such as 12h")
    slurm_sbatch_template: str | None = option(None, "A bash script, with $CMD where a run goes")
    slurm_workdir: str | None = option(None, "Folder for scripts and logs (default: the sweep's)")
    slurm_print_only: bool = option(False, "Show the scripts, and write and submit nothing")

    def __post_init__(self) -> None:
        for name, (pattern, wanted) in _FORMS.items():
            value = getattr(self, name)
            if value is not None and not re.fullmatch(pattern, value, re.ASCII):
                raise UsageError(f"--{name} must be {wanted}, not {value!r}.")

    @property
    def gpus(self) -> int:
        return 1 if self.slurm_gpus_per_job is None else self.slurm_gpus_per_job

    @property
    def cpus(self) -> int:
        per_gpu = self.slurm_cpus_per_gpu or (14 if self.gpus else 2)
        return self.slurm_cpus_per_job or per_gpu * max(self.gpus, 1)

    @property
    def timeout_seconds(self) -> float:
        number, unit = re.findall(_DURATION, self.slurm_timeout)[0]
        return float(number) * {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}[unit]

    @property
    def warning_seconds(self) -> int:
        """Return at most a quarter of the limit, or a short task would be warned at its start."""
        days, *rest = re.findall(_SLURM_TIME, self.slurm_time or "0")[0]
        units = (3600, 60, 1) if days or rest[2] else (60, 1, 0)
        limit = 86400 * int(days or 0)
        limit += sum(int(part or 0) * unit for part, unit in zip(rest, units, strict=True))
        return min(self.slurm_warning_sec, max(limit, 60) // 4) if limit else self.slurm_warning_sec


GROUPS = (SweepSettings, MachineSettings, SlurmSettings)


@dataclass(frozen=True)
class LaunchRequest:
    sweep: SweepSettings
    machine: MachineSettings
    slurm: SlurmSettings
    overrides: dict[str, Any]  # the trainer's flags, for every run

    @classmethod
    def from_typed(cls, typed: Mapping[str, Any]) -> "LaunchRequest":
        rest = dict(typed)
        groups: list[Any] = [
            group(**{name: rest.pop(name) for name in options_of(group) if name in rest})
            for group in GROUPS
        ]
        return cls(groups[0], groups[1], groups[2], rest)
