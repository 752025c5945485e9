"""Train a policy: `python -m sf_brax.train --env walker2d`, or `run({"env": "walker2d"})`."""

import logging
import shlex
import sys
from collections.abc import Sequence

from sf_brax.api.run import Progress, Result, run
from sf_brax.api.training import TrainingRequest, train
from sf_brax.config.flags import parse_flags
from sf_brax.config.settings import GROUPS
from sf_brax.errors import UsageError
from sf_brax.processes.signals import StopRequest
from sf_brax.runs.log import logging_to_console
from sf_brax.supervisor.ending import ExitCode

__all__ = ["Progress", "Result", "main", "run"]
log = logging.getLogger("sf_brax.train")
_DESCRIPTION = """Train a policy with APPO. Running the same command again resumes the run. The
defaults in brackets are those of --preset=reference; the tuned preset changes some."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these flags, and return its exit code."""
    argv = sys.argv[1:] if argv is None else argv
    with logging_to_console() as run_log, StopRequest().listening() as stop:
        try:
            typed = parse_flags(argv, "python -m sf_brax.train", _DESCRIPTION, [*GROUPS.values()])
            return int(train(TrainingRequest(typed, shlex.join(argv), stop, run_log)).ending.code)
        except UsageError as error:
            log.error("Error: %s", error)
            return int(ExitCode.BAD_INPUT)


if __name__ == "__main__":
    sys.exit(main())
