"""One training job, from checked settings to its ending. The command and `train.run` share it."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sf_brax.config.resolve import changed_settings
from sf_brax.config.settings import OPTIONS, Config
from sf_brax.config.validate import warn_of_idle_flags
from sf_brax.hardware.ulimits import explaining_ulimits
from sf_brax.hub import training as hub
from sf_brax.listeners.chosen import chosen_listeners
from sf_brax.runs import config_file, env_code
from sf_brax.runs.listener import Listener, Listeners
from sf_brax.runs.log import STOPPED, RunLog
from sf_brax.runs.recorder import Recorder
from sf_brax.sf_engine import launch as sample_factory
from sf_brax.supervisor.ending import Ending, ExitCode
from sf_brax.supervisor.peers import Peers, RankPeers, joined
from sf_brax.supervisor.plan import following, planned
from sf_brax.supervisor.runner import Runner
from sf_brax.supervisor.signals import StopRequest

log = logging.getLogger("sf_brax.train")


@dataclass(frozen=True)
class Request:
    typed: Mapping[str, Any]
    command_line: str
    stop: StopRequest
    run_log: RunLog
    watcher: Listener | None = None


@dataclass(frozen=True)
class Outcome:
    ending: Ending
    config: Config | None = None  # none if the job ended before its settings were known
    reward: float | None = None  # policy 0's latest average


def _announce_changes(config: Config) -> None:
    """What a resume does differently from the run's last start."""
    if config.run.restart_behavior == "resume" and (saved := config_file.read(config.folder)):
        now = {name: OPTIONS[name].parse(x) for name, x in config.to_json_values().items()}
        if changes := changed_settings(saved.values, now):
            log.info("Settings that differ from the last start: %s", changes)
        env_code.warn_of_changes(config.folder, config.env.spec)


def _lead(request: Request, peers: Peers) -> Outcome:
    """The part of rank 0, and of a run's only rank."""
    typed, stop = request.typed, request.stop
    if typed.get("load_from_hub"):
        typed = hub.with_experiment(typed)
        hub.fetch(typed, stop.is_requested)
    if stop.signal:
        return Outcome(Ending(128 + stop.signal))
    with planned(typed, request.command_line, peers.rank) as (plan, claim):
        config, run = plan.config, plan.config.run
        warn_of_idle_flags(config, typed)
        if (frames := min(policy.env_steps for policy in plan.policies)) > run.train_for_env_steps:
            log.info(
                "%s is finished, at %d frames. Raise --train_for_env_steps to go on.",
                *(config.folder, frames),
            )
            return Outcome(Ending(ExitCode.FINISHED), config)
        _announce_changes(config)
        if config.placement.engine == "sample_factory":
            sample_factory.check(plan, typed, is_watched=request.watcher is not None)
            return Outcome(sample_factory.train(plan, claim, stop, request.run_log), config)
        peers.offer_config(config)
        listener = chosen_listeners(config, claim.directory, stop.is_requested)
        if request.watcher:
            listener = Listeners([request.watcher, listener])
        log.info("Training in %s, with preset %s and seed %s", config.folder, run.preset, run.seed)
        if config.env.spec.gains_speed_in_flight:
            log.info(
                "Brax's %s gains speed in mid-air. For a true gait, start a run on --pipeline=mjx.",
                config.env.spec,
            )
        for path in dict.fromkeys(policy.found.path for policy in plan.policies if policy.found):
            log.info("Loading state from checkpoint %s...", path)
        resumed = [policy.resumed for policy in plan.policies]
        recorder = Recorder(config, claim, resumed, request.run_log, listener)
        ending = Runner(plan, stop, recorder, peers).run()
        return Outcome(ending, config, recorder.policies[0].progress.last.reward)


def _follow(request: Request, peers: RankPeers) -> Outcome:
    request.run_log.become_secondary(peers.rank.index)
    config = peers.await_config()
    if isinstance(config, Ending):
        if config.is_failure:
            log.error("Error: %s", config.text)
        return Outcome(config)
    recorder = Recorder(config, None, [None], request.run_log, Listener())
    runner = Runner(following(config, peers.rank), request.stop, recorder, peers)
    return Outcome(runner.run(), config)


def train(request: Request) -> Outcome:
    """Raises `UsageError` only while the disk is still untouched."""
    with explaining_ulimits(), joined(request.typed, request.stop) as peers:
        if isinstance(peers, RankPeers) and not peers.is_first:
            outcome = _follow(request, peers)
        else:
            outcome = _lead(request, peers)
        peers.announce(Ending(outcome.ending.code))
    if outcome.ending.code > 128:
        log.info(STOPPED)
    return outcome
