"""Run a sweep: `python -m sf_brax.launch --run SWEEP`, then `status` or `cancel`."""

import io
import logging
import signal
import sys
from collections.abc import Sequence

from sf_brax.config.flags import parse_flags
from sf_brax.config.option import options_of
from sf_brax.errors import UsageError, suggestion
from sf_brax.runs.log import logging_to_console
from sf_brax.tools.cluster import commands, locate, status
from sf_brax.tools.cluster.settings import GROUPS, LaunchRequest, SlurmSettings
from sf_brax.tools.cluster.slurm import SlurmError
from sf_brax.tools.cluster.trainers import trainers_options

__all__ = ["main"]
log = logging.getLogger("sf_brax.launch")
_COMMANDS = ("status", "cancel")
_USAGE = "[status|cancel] --run SWEEP [flags]"
_DESCRIPTION = """Train a sweep, on this machine or as Slurm job arrays. Launching again starts only
the runs that are neither finished, queued nor running. status shows the runs, and cancel ends them.
Any flag of the trainer's may be added, and applies to every run."""


def _run(argv: Sequence[str]) -> int:
    command = argv[0] if argv and not argv[0].startswith("-") else None
    if command not in (None, *_COMMANDS):
        hint = suggestion(command or "", _COMMANDS) or " A sweep is given as --run=SWEEP."
        raise UsageError(f"Unknown command {command!r}.{hint}")
    flags = argv[1:] if command else argv
    typed = parse_flags(
        flags, "python -m sf_brax.launch", _DESCRIPTION, GROUPS, trainers_options(), _USAGE
    )
    request = LaunchRequest.from_typed(typed)
    if not command:
        for_slurm = typed.keys() & options_of(SlurmSettings)
        if for_slurm and request.sweep.backend != "slurm":
            raise UsageError(f"--{min(for_slurm)} needs --backend=slurm.")
        return commands.launch(request)
    manifests = locate.launched(request.sweep)
    if command == "cancel":
        if len(manifests) > 1:
            raise UsageError(f"There are {len(manifests)} sweeps. Choose one with --run.")
        return commands.cancel(manifests[0])
    if request.sweep.watch:
        return int(not status.watch(manifests, request.sweep.watch_interval))
    return int(not status.show(manifests))


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these flags, and return its exit code."""
    with logging_to_console():
        if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() != "utf-8":
            sys.stdout.reconfigure(errors="backslashreplace")  # names and templates may be accented
        try:
            return _run(sys.argv[1:] if argv is None else argv)
        except UsageError as error:
            log.error("Error: %s", error)
            return 2
        except UnicodeEncodeError as error:
            log.error(
                "Error: This locale cannot name a file or a flag %a. Set PYTHONUTF8=1.",
                error.object,
            )
            return 2
        except (SlurmError, OSError) as error:
            log.error("Error: %s", error)
            return 1
        except KeyboardInterrupt:
            return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main())
