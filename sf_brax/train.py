"""Train a policy: `python -m sf_brax.train --env walker2d`."""

import logging
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from sf_brax.config.flags import parse_flags
from sf_brax.config.settings import GROUPS
from sf_brax.config.validate import warn_of_idle_flags
from sf_brax.errors import UsageError
from sf_brax.hub import training as hub
from sf_brax.listeners.chosen import chosen_listeners
from sf_brax.runs.listener import Listener
from sf_brax.runs.log import RunLog, logging_to_console
from sf_brax.runs.recorder import Recorder
from sf_brax.supervisor.ending import Ending, ExitCode
from sf_brax.supervisor.peers import Peers, RankPeers, joined
from sf_brax.supervisor.plan import following, planned
from sf_brax.supervisor.runner import Runner
from sf_brax.supervisor.signals import StopRequest

__all__ = ["main"]
log = logging.getLogger("sf_brax.train")
_DESCRIPTION = """Train a policy on a Brax env with APPO. Running the same command again resumes the
run. The defaults in brackets are those of --preset=reference; the tuned preset changes some."""


def _lead(
    typed: Mapping[str, Any], command_line: str, stop: StopRequest, run_log: RunLog, peers: Peers
) -> int:
    """The part of rank 0, and of a run's only rank."""
    if typed.get("load_from_hub"):
        typed = hub.with_experiment(typed)
        hub.fetch(typed, stop.is_requested)
    if stop.signal:
        return 128 + stop.signal
    with planned(typed, command_line, peers.rank) as (plan, claim):
        config, run = plan.config, plan.config.run
        warn_of_idle_flags(config, typed)
        if (frames := min(policy.env_steps for policy in plan.policies)) > run.train_for_env_steps:
            log.info(
                "%s is finished, at %d frames. Raise --train_for_env_steps to go on.",
                *(config.folder, frames),
            )
            return ExitCode.FINISHED
        peers.offer_config(config)
        listener = chosen_listeners(config, stop.is_requested)
        log.info("Training in %s, with preset %s and seed %s", config.folder, run.preset, run.seed)
        for path in dict.fromkeys(policy.found.path for policy in plan.policies if policy.found):
            log.info("Loading state from checkpoint %s...", path)
        resumed = [policy.resumed for policy in plan.policies]
        return Runner(plan, stop, Recorder(config, claim, resumed, run_log, listener), peers).run()


def _follow(stop: StopRequest, run_log: RunLog, peers: RankPeers) -> int:
    run_log.become_secondary(peers.rank.index)
    config = peers.await_config()
    if isinstance(config, Ending):
        if config.is_failure:
            log.error("Error: %s", config.text)
        return config.code
    recorder = Recorder(config, None, [None], run_log, Listener())
    return Runner(following(config, peers.rank), stop, recorder, peers).run()


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these flags, and return its exit code."""
    argv = sys.argv[1:] if argv is None else argv
    with logging_to_console() as run_log, StopRequest().listening() as stop:
        try:
            typed = parse_flags(argv, "python -m sf_brax.train", _DESCRIPTION, [*GROUPS.values()])
            with joined(typed, stop) as peers:
                if isinstance(peers, RankPeers) and not peers.is_first:
                    code = _follow(stop, run_log, peers)
                else:
                    code = _lead(typed, shlex.join(argv), stop, run_log, peers)
                peers.announce(Ending(code))
                return int(code)
        except UsageError as error:
            log.error("Error: %s", error)
            return int(ExitCode.BAD_INPUT)


if __name__ == "__main__":
    sys.exit(main())
