"""Reads the learner when a report or a snapshot is due, and at no other time."""

import logging
import math
import time
from collections.abc import Callable

from sf_brax.algo import checkpoint
from sf_brax.algo.learner import Counter, Learner
from sf_brax.algo.summaries import sample, training_scalars
from sf_brax.errors import NumbersError
from sf_brax.runs.formats import Progress, Snapshot
from sf_brax.workers.batcher import Intake
from sf_brax.workers.component import Host
from sf_brax.workers.gpu_stats import GpuMonitor
from sf_brax.workers.messages import Cause, Failure, Message, Scalars

log = logging.getLogger(__name__)
_PROGRESS_SECONDS = 0.5
_SNAPSHOT_SECONDS = 3.0  # bounds the training that a restart loses
_MAX_BAD_UPDATES = 5
_BEST_MARGIN = 1e-3


class Reporter:
    def __init__(
        self, host: Host, learner: Learner, intake: Intake, timings: Callable[[], dict[str, float]]
    ) -> None:
        self._channel, self._learner, self._intake = host.channel, learner, intake
        self._job, self._best, self._timings = host.job, host.job.start.best, timings
        self._captured = int(host.resumed["env_steps"]) if host.resumed else 0
        self._gpu = GpuMonitor(learner.model.params.device)
        config, now = learner.config, time.monotonic()
        save = config.save
        self._periods = {
            "progress": min(_PROGRESS_SECONDS, config.report.experiment_summaries_interval),
            "summaries": config.report.experiment_summaries_interval,
            "snapshot": min(_SNAPSHOT_SECONDS, save.save_every_sec, save.save_best_every_sec),
            "best": save.save_best_every_sec,
            "warning": 30.0,
        }
        self._last = dict.fromkeys(self._periods, -math.inf) | {"snapshot": now}
        self._warned = learner.counters.tolist()
        self._updated, self._samplers = now, list(intake.samplers)

    def _due(self, name: str, now: float, final: bool) -> bool:
        due = final or now - self._last[name] >= self._periods[name]
        if due:
            self._last[name] = now
        return due

    def after_update(
        self, env_steps: int, final: bool = False, results: dict[str, float] | None = None
    ) -> None:
        """`results` are an evaluation's."""
        self._updated = time.monotonic()
        self._samplers = list(self._intake.samplers)
        if results:
            self._progress(env_steps, self._updated)
            self._channel.send(Scalars(results))
        self._report(env_steps, final)

    def finish(self, env_steps: int) -> None:
        """Report on the last update, whatever the batcher has taken in since."""
        self._report(env_steps, final=True)

    def _report(self, env_steps: int, final: bool) -> None:
        now = self._updated
        summaries, review = self._due("summaries", now, final), self._review_is_near(env_steps)
        if self._due("progress", now, summaries or review):
            self._progress(env_steps, now)
            self._check_numbers(now, final)
        if self._job.rank:
            return
        if summaries:
            scalars = training_scalars(self._learner, self._job.env.shape.metrics)
            self._channel.send(Scalars(scalars | self._gpu.scalars() | self._timings()))
        if self._due("snapshot", now, final or review):
            self._snapshot(env_steps, self._due("best", now, final))

    def _review_is_near(self, env_steps: int) -> bool:
        """A population ranks and copies its policies as they were when they crossed a period."""
        settings = self._learner.config.population
        period = settings.pbt_period_env_steps
        return settings.with_pbt and env_steps // period > self._captured // period

    def _progress(self, env_steps: int, now: float) -> None:
        lags, episodes = self._learner.lags.float().cpu(), self._learner.episodes.latest()
        lag = (float(lags.min()), float(lags.mean()), float(lags.max()))
        reward, length = episodes.mean(1).tolist() if episodes.numel() else (None, None)
        self._channel.send(Progress(now, env_steps, self._intake.samples, lag, reward, length))

    def _check_numbers(self, now: float, final: bool) -> None:
        counts = self._learner.counters.tolist()
        if counts[Counter.BAD_GRADIENT_STREAK] >= _MAX_BAD_UPDATES:
            raise NumbersError(
                f"Every gradient of the last {_MAX_BAD_UPDATES} updates was NaN or infinite. Try a "
                "lower --learning_rate, --reward_scale or loss coefficient."
            )
        if counts[Counter.BAD_PHYSICS_STREAK] >= _MAX_BAD_UPDATES:
            raise NumbersError(
                f"The physics blew up in most steps of the last {_MAX_BAD_UPDATES} updates. Check "
                "--env_kwargs, or try --clamp_actions=True or another --pipeline."
            )
        for counter, text in [
            (Counter.DIVERGED_AGENTS, "Agents reset because their physics blew up"),
            (Counter.NON_FINITE_STEPS, "SGD steps skipped because their gradient was not finite"),
        ]:
            if counts[counter] > self._warned[counter] and self._due("warning", now, final):
                log.warning("%s: %d so far", text, counts[counter])
                self._warned[counter] = counts[counter]

    def _new_best(self, env_steps: int) -> float | None:
        settings, episodes = self._learner.config.save, self._learner.episodes.latest()
        if env_steps <= settings.save_best_after or not episodes.numel():
            return None
        metric = float(episodes[0 if settings.save_best_metric == "reward" else 1].mean())
        if metric <= self._best + _BEST_MARGIN:
            return None
        self._best = metric
        return metric

    def _snapshot(self, env_steps: int, consider_best: bool) -> None:
        new_best = self._new_best(env_steps) if consider_best else None
        state = checkpoint.capture(self._learner, env_steps, self._best, self._samplers)
        seen = sample(self._learner) if self._learner.config.report.diagnostics else None
        self._captured = env_steps

        def serialise() -> Message:
            if not checkpoint.is_finite(state):
                return Failure(Cause.NUMBERS, "The learner's state has turned NaN or infinite.")
            data = checkpoint.to_bytes(state)
            return Snapshot(data, state["train_step"], env_steps, new_best, seen)

        self._channel.send(serialise)
