"""The component that limits a run's FPS, from its summaries or else from its log's profile."""

import numpy as np

from sf_brax.config.settings import workers_per_policy
from sf_brax.settings.algorithm import stored_spec
from sf_brax.tools.inspection import trainers
from sf_brax.tools.inspection.run import Run

_BALANCED = 0.1  # waiting shares that are closer than this name no culprit
_NETWORK_BOUND = 0.3
_FIXES = {
    "learner": "Lower --num_epochs, narrow --encoder_mlp_layers, or give it more cores or a GPU.",
    "sampler": "Raise --num_workers, choose a faster --pipeline, or give it more cores or a GPU.",
}


def _typical(run: Run, *tags: str) -> float | None:
    """Return the median of the run's later half."""
    curve = run.curve(*tags)
    return float(np.median(curve.values[len(curve) // 2 :])) if curve else None


def _verdict(run: Run, culprit: str, evidence: str) -> str:
    fix = f" {_FIXES[culprit]}" if run.trainer is trainers.SF_BRAX else ""
    if stored_spec({"algo": str(run.config.get("algo"))}).has_replay:
        fix = fix.replace("--num_epochs", "--updates_per_frame")
    return f"The {culprit} limits FPS: {evidence}.{fix}"


def _by_waiting(run: Run, learner: float, sampler: float) -> str:
    evidence = (
        f"the learner waits for samples {learner:.0%} of the time, and the sampler waits for the "
        f"learner {sampler:.0%}"
    )
    if abs(learner - sampler) < _BALANCED:
        return f"Neither the learner nor the sampler limits FPS alone: {evidence}."
    return _verdict(run, "sampler" if learner > sampler else "learner", evidence)


def _by_summaries(run: Run) -> str | None:
    ranks, learner, sampler = (
        _typical(run, f"perf/{who}_wait_share") for who in ("rank", "learner", "sampler")
    )
    if ranks is not None and ranks >= max(_NETWORK_BOUND, learner or 0):
        return (
            f"The exchange between ranks limits FPS: it takes {ranks:.0%} of the time. Look for a "
            "slow node or link, or raise --batch_size to exchange less often."
        )
    if learner is not None:
        return _by_waiting(run, learner, 1 - learner if sampler is None else sampler)
    collecting = _typical(run, "Perf/collection time", "Perf/collection_time")
    learning = _typical(run, "Perf/learning_time")
    if collecting and learning:
        evidence = f"an iteration collects for {collecting:.3g} s and learns for {learning:.3g} s"
        return _verdict(run, "sampler" if collecting > learning else "learner", evidence)
    return None


def _by_profile(run: Run) -> str | None:
    workers, policies = (int(max(1, run.number(f"num_{x}", 1))) for x in ("workers", "policies"))
    profiles, worker = run.history.profiles, run.policy * workers_per_policy(workers, policies)
    learner = profiles.get(f"Learner {run.policy}", {})
    sampler = profiles.get(f"RolloutWorker_w{worker}", {})
    if not (training := learner.get("train")):
        return None
    if "wait_for_batch" in learner and sampler.get("rollout"):
        idle, blocked = learner["wait_for_batch"], sampler.get("wait_for_trajectories", 0)
        return _by_waiting(run, idle / (idle + training), blocked / (blocked + sampler["rollout"]))
    if not (total := profiles.get("Runner", {}).get("main_loop")):
        return None
    # Taking turns, the longer turn is the limit. Side by side, a learner that is never idle is.
    overlaps = run.config.get("async_rl") and not run.config.get("serial_mode")
    culprit = "learner" if training / total > (0.8 if overlaps else 0.5) else "sampler"
    return _verdict(run, culprit, f"the learner trains {min(training / total, 1):.0%} of the time")


def bottleneck(run: Run) -> str | None:
    return _by_summaries(run) or _by_profile(run)
