"""Train a policy: `python -m sf_brax.train --env walker2d`."""

import logging
import shlex
import sys
from collections.abc import Sequence

from sf_brax.config.flags import parse_flags
from sf_brax.config.settings import GROUPS
from sf_brax.errors import UsageError
from sf_brax.runs.log import RunLog, logging_to_console
from sf_brax.runs.recorder import Recorder
from sf_brax.supervisor.plan import Plan, planned
from sf_brax.supervisor.runner import ExitCode, Runner
from sf_brax.supervisor.signals import StopRequest

__all__ = ["main"]
log = logging.getLogger("sf_brax.train")
_DESCRIPTION = """Train a policy on a Brax env with APPO. Running the same command again resumes the
run. The defaults in brackets are those of --preset=reference; the tuned preset changes some."""


def _run(plan: Plan, stop: StopRequest, run_log: RunLog) -> int:
    run = plan.config.run
    if plan.env_steps > run.train_for_env_steps:
        log.info(
            "%s is finished, at %d frames. Raise --train_for_env_steps to go on.",
            *(plan.directory.path, plan.env_steps),
        )
        return ExitCode.FINISHED
    log.info(
        "Training in %s, with preset %s and seed %s", plan.directory.path, run.preset, run.seed
    )
    if plan.found:
        log.info("Loading state from checkpoint %s...", plan.found.path)
    recorder = Recorder(plan.config, plan.document, plan.directory, plan.resumed, run_log)
    return Runner(plan, stop, recorder).run()


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these flags, and return its exit code."""
    argv = sys.argv[1:] if argv is None else argv
    with logging_to_console() as run_log, StopRequest().listening() as stop:
        try:
            typed = parse_flags(argv, "python -m sf_brax.train", _DESCRIPTION, [*GROUPS.values()])
            with planned(typed, shlex.join(argv)) as plan:
                return int(_run(plan, stop, run_log))
        except UsageError as error:
            log.error("Error: %s", error)
            return int(ExitCode.BAD_INPUT)


if __name__ == "__main__":
    sys.exit(main())
