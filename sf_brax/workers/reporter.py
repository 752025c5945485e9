"""The reporter reads the learner when a report or a snapshot is due, and at no other time."""

import logging
import math
import time
from collections.abc import Callable

from sf_brax.errors import NumbersError
from sf_brax.runs.checkpoint_bytes import is_finite, to_bytes
from sf_brax.runs.formats import DiagnosticsBatch, Snapshot, UpdateReport
from sf_brax.trainer.learner import Learner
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
        self, host: Host, learner: Learner, timings: Callable[[], dict[str, float]]
    ) -> None:
        self._learner = learner
        self._algorithm, self._episodes = learner.algorithm, learner.episodes
        self._channel, self._job, self._rank = host.channel, host.job, host.context.rank
        self._best, self._timings = host.job.start.best, timings
        self._captured = self._finished = learner.env_steps  # at the last snapshot and final report
        self._gpu = GpuMonitor(host.context.device())
        config, now = host.job.config, time.monotonic()
        save = config.save
        self._periods = {
            "progress": min(_PROGRESS_SECONDS, config.report.experiment_summaries_interval),
            "summaries": config.report.experiment_summaries_interval,
            "snapshot": min(_SNAPSHOT_SECONDS, save.save_every_sec, save.save_best_every_sec),
            "best": save.save_best_every_sec,
            "warning": 30.0,
        }
        self._last = dict.fromkeys(self._periods, -math.inf) | {"snapshot": now}
        self._warned, self._updated = self._fault_counts(), now

    def _due(self, name: str, now: float, final: bool) -> bool:
        due = final or now - self._last[name] >= self._periods[name]
        if due:
            self._last[name] = now
        return due

    def after_update(self, final: bool, evaluation: dict[str, float]) -> None:
        self._updated = time.monotonic()
        if evaluation:
            self._progress(self._learner.env_steps, self._updated)
            self._channel.send(Scalars(evaluation))
        self._report(final)

    def finish(self) -> None:
        """Report once on the last update, whatever the batcher has taken in since."""
        if self._learner.env_steps != self._finished:
            self._report(final=True)

    def _report(self, final: bool) -> None:
        env_steps, now = self._learner.env_steps, self._updated
        if final:
            self._finished = env_steps
        review = self._review_is_near(env_steps)
        summaries = self._due("summaries", now, final or review)
        if self._due("progress", now, summaries):
            self._progress(env_steps, now)
            self._check_numbers(now, final)
        if self._rank:
            return
        if summaries:
            scalars = self._learner.scalars()
            self._channel.send(Scalars(scalars | self._gpu.scalars() | self._timings()))
        if self._due("snapshot", now, final or review):
            self._snapshot(env_steps, self._due("best", now, final))

    def _review_is_near(self, env_steps: int) -> bool:
        """A population ranks and copies its policies as they were when they crossed a period."""
        settings = self._job.config.population
        period = settings.pbt_period_env_steps
        return settings.with_pbt and env_steps // period > self._captured // period

    def _progress(self, env_steps: int, now: float) -> None:
        latest, frames = self._learner.latest_episodes(), self._algorithm.batch.intake.frames
        reward, length = latest.mean(1).tolist() if latest.numel() else (None, None)
        lag = self._algorithm.health().lag
        self._channel.send(UpdateReport(now, env_steps, frames, lag, reward, length))

    def _fault_counts(self) -> dict[str, int]:
        skipped = self._algorithm.health().non_finite_steps
        return {
            "Agents reset because their physics blew up": int(self._episodes.diverged),
            "SGD steps skipped because their gradient was not finite": skipped,
        }

    def _check_numbers(self, now: float, final: bool) -> None:
        if self._algorithm.health().failed_updates >= _MAX_BAD_UPDATES:
            raise NumbersError(
                f"Every gradient of the last {_MAX_BAD_UPDATES} updates was NaN or infinite. Try a "
                "lower --learning_rate, --reward_scale or loss coefficient."
            )
        if self._episodes.failed_batches >= _MAX_BAD_UPDATES:
            raise NumbersError(
                f"The physics blew up in most steps of the last {_MAX_BAD_UPDATES} updates. Check "
                "--env_kwargs, or try --clamp_actions=True or another --pipeline."
            )
        for text, count in self._fault_counts().items():
            if count > self._warned[text] and self._due("warning", now, final):
                log.warning("%s: %d so far", text, count)
                self._warned[text] = count

    def _sample(self) -> DiagnosticsBatch | None:
        if not (diagnostics := self._algorithm.diagnostics()):
            return None
        tensors = *self._learner.latest_episodes(), *diagnostics
        totals, lengths, values, returns, actions = (x.cpu().numpy().copy() for x in tensors)
        return DiagnosticsBatch(
            totals, lengths, values, returns, actions, self._job.env.shape.choices
        )

    def _new_best(self, env_steps: int) -> float | None:
        settings, episodes = self._job.config.save, self._learner.latest_episodes()
        if env_steps <= settings.save_best_after or not episodes.numel():
            return None
        metric = float(episodes[0 if settings.save_best_metric == "reward" else 1].mean())
        if metric <= self._best + _BEST_MARGIN:
            return None
        self._best = metric
        return metric

    def _snapshot(self, env_steps: int, consider_best: bool) -> None:
        new_best = self._new_best(env_steps) if consider_best else None
        state = self._learner.checkpoint(self._best)
        seen = self._sample() if self._job.config.report.diagnostics else None
        self._captured = env_steps

        def serialise() -> Message:
            if not is_finite(state):
                return Failure(Cause.NUMBERS, "The learner's state has turned NaN or infinite.")
            data = to_bytes(state)
            return Snapshot(data, state["train_step"], env_steps, new_best, seen)

        self._channel.send(serialise)
