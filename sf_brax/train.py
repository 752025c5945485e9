"""Train a policy: `python -m sf_brax.train --env walker2d`, or `run({"env": "walker2d"})`."""

import logging
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from sf_brax.api.dry_run import dry_run
from sf_brax.api.run import Progress, Result, run
from sf_brax.api.training import TrainingRequest, train
from sf_brax.config.flags import parse_flags
from sf_brax.config.option import option
from sf_brax.config.settings import GROUPS
from sf_brax.errors import UsageError
from sf_brax.processes.signals import StopRequest
from sf_brax.runs.log import logging_to_console, print_result
from sf_brax.settings.resolve import set_by_presets
from sf_brax.supervisor.ending import ExitCode

__all__ = ["Progress", "Result", "main", "run"]
log = logging.getLogger("sf_brax.train")
_PROGRAM = "python -m sf_brax.train"
_DESCRIPTION = """Train a policy, by default with asynchronous PPO (APPO). Running the same command
again resumes the run. Defaults are in brackets. "By preset" means that the presets of some envs,
robots or algorithms replace the default, and your own env's may replace others. --dry_run prints
the values in force."""


@dataclass(frozen=True)
class _CommandSettings:
    """This command"""

    dry_run: bool = option(
        False,
        "Print every setting in force, reward weights and domain randomization ranges included, "
        "with its origin. Nothing is compiled or written",
    )


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these flags, and return its exit code."""
    argv = sys.argv[1:] if argv is None else argv
    with logging_to_console() as run_log, StopRequest().listening() as stop:
        try:
            groups = [_CommandSettings, *GROUPS.values()]
            typed = parse_flags(argv, _PROGRAM, _DESCRIPTION, groups, by_preset=set_by_presets())
            if typed.pop("dry_run", False):
                print_result(dry_run(typed, lambda: not stop.signal))
                return 128 + stop.signal if stop.signal else int(ExitCode.FINISHED)
            return int(train(TrainingRequest(typed, shlex.join(argv), stop, run_log)).ending.code)
        except UsageError as error:
            log.error("Error: %s", error)
            return int(ExitCode.BAD_INPUT)


if __name__ == "__main__":
    sys.exit(main())
