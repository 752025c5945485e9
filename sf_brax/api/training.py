"""`train` takes a job from checked settings to its ending, for the command and for `train.run`."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from sf_brax.config.settings import OPTIONS, Config
from sf_brax.envs.registry import source_of
from sf_brax.envs.specify import env_spec
from sf_brax.hardware.ulimits import explaining_ulimits
from sf_brax.processes.signals import StopRequest
from sf_brax.runs import config_file, env_code
from sf_brax.runs.folders import RunFolder
from sf_brax.runs.listener import Listener, Listeners
from sf_brax.runs.log import STOPPED, RunLog
from sf_brax.runs.recorder import Recorder
from sf_brax.settings.saved import changed_settings
from sf_brax.settings.validate import warn_of_idle_flags
from sf_brax.supervisor.ending import Ending, ExitCode
from sf_brax.supervisor.peers import Peers, RankPeers, joined
from sf_brax.supervisor.plan import following, planned
from sf_brax.supervisor.runner import Runner
from sf_brax.tools.hub.download import fetch, with_experiment
from sf_brax.tools.hub.training import uploader
from sf_brax.tools.listeners.diagnostics import Diagnostics
from sf_brax.tools.listeners.findings import Findings
from sf_brax.tools.listeners.wandb_mirror import WandbMirror
from sf_brax.tools.sample_factory import launch as sample_factory

log = logging.getLogger("sf_brax.train")
_PLOT_REST = 30.0  # seconds; without it, plots of best checkpoints take 4% of two cores


@dataclass(frozen=True)
class TrainingRequest:
    typed: Mapping[str, Any]
    command_line: str
    stop: StopRequest
    run_log: RunLog
    watcher: Listener | None = None


@dataclass(frozen=True)
class Conclusion:
    ending: Ending
    config: Config | None = None  # none if the job ended before its settings were known
    reward: float | None = None  # policy 0's latest average


def _announce_changes(config: Config) -> None:
    """Log what a resume does differently from the run's last start."""
    if config.run.restart_behavior == "resume" and (saved := config_file.read(config.folder)):
        now = {name: OPTIONS[name].parse(x) for name, x in config.to_json_values().items()}
        if changes := changed_settings(saved.values, now):
            log.info("Settings that differ from the last start: %s", changes)
        env_code.warn_of_changes(config.folder, env_spec(config.env))


def _listeners(config: Config, folder: RunFolder, stopping: Callable[[], bool]) -> Listener:
    """Make the listeners, the slowest to close last. A missing extra raises `UsageError`."""
    chosen = [
        Findings(config, folder),
        Diagnostics.of_policies(config, folder, _PLOT_REST) if config.report.diagnostics else None,
        WandbMirror(config) if config.wandb.with_wandb else None,
        uploader(config, stopping, folder),
    ]
    return Listeners(filter(None, chosen))


def _lead(request: TrainingRequest, peers: Peers) -> Conclusion:
    """Play the part of rank 0, and of a run's only rank."""
    typed, stop = request.typed, request.stop
    if typed.get("load_from_hub"):
        typed = with_experiment(typed)
        fetch(typed, stop.is_requested)
    if stop.signal:
        return Conclusion(Ending(128 + stop.signal))
    with planned(typed, request.command_line, peers.rank, lambda: not stop.signal) as (plan, claim):
        if stop.signal:
            return Conclusion(Ending(128 + stop.signal))
        config, run = plan.config, plan.config.run
        warn_of_idle_flags(config)
        if (frames := min(policy.env_steps for policy in plan.policies)) > run.train_for_env_steps:
            log.info(
                "%s is finished, at %d frames. Raise --train_for_env_steps to go on.",
                *(config.folder, frames),
            )
            return Conclusion(Ending(ExitCode.FINISHED), config)
        _announce_changes(config)
        if config.placement.engine == "sample_factory":
            sample_factory.check(plan, is_watched=request.watcher is not None)
            return Conclusion(sample_factory.train(plan, claim, stop, request.run_log), config)
        peers.offer_config(config)
        listener = _listeners(config, claim.directory, stop.is_requested)
        if request.watcher:
            listener = Listeners([request.watcher, listener])
        log.info("Training in %s, with preset %s and seed %s", config.folder, run.preset, run.seed)
        spec = env_spec(config.env)
        if advice := source_of(spec.name).advice(spec):
            log.info("%s", advice)
        for path in dict.fromkeys(policy.found.path for policy in plan.policies if policy.found):
            log.info("Loading state from checkpoint %s...", path)
        resumed = [policy.resumed for policy in plan.policies]
        recorder = Recorder(config, claim, resumed, request.run_log, listener)
        ending = Runner(plan, stop, recorder, peers).run()
        return Conclusion(ending, config, recorder.policies[0].progress.last.reward)


def _follow(request: TrainingRequest, peers: RankPeers) -> Conclusion:
    request.run_log.become_secondary(peers.rank.index)
    config = peers.await_config()
    if isinstance(config, Ending):
        if config.is_failure:
            log.error("Error: %s", config.text)
        return Conclusion(config)
    recorder = Recorder(config, None, [None], request.run_log, Listener())
    runner = Runner(following(config, peers.rank), request.stop, recorder, peers)
    return Conclusion(runner.run(), config)


def train(request: TrainingRequest) -> Conclusion:
    """Run the job. It raises `UsageError` only while the disk is still untouched."""
    with explaining_ulimits(), joined(request.typed, request.stop) as peers:
        if isinstance(peers, RankPeers) and not peers.is_first:
            outcome = _follow(request, peers)
        else:
            outcome = _lead(request, peers)
        peers.announce(Ending(outcome.ending.code))
    if outcome.ending.code > 128:
        log.info(STOPPED)
    return outcome
