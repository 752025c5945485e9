"""LearnerWorker: trains on each batch that the batcher assembles."""

import logging
import time

import torch

from sf_brax.algorithms.episodes import Episodes
from sf_brax.algorithms.protocol import Algorithm, Setup
from sf_brax.config.registry import ALGORITHMS, chosen
from sf_brax.errors import RankLost
from sf_brax.nn.ranks import Ranks
from sf_brax.nn.widening import Widening
from sf_brax.runs.checkpoint_bytes import from_bytes
from sf_brax.runs.formats import OWN_KEY
from sf_brax.workers.collective import Collective
from sf_brax.workers.component import Component, Host
from sf_brax.workers.curriculum import Curriculum
from sf_brax.workers.evaluator import Evaluator
from sf_brax.workers.graphs import Graphed
from sf_brax.workers.heartbeat import Phase
from sf_brax.workers.messages import Finished, Retune
from sf_brax.workers.reporter import Reporter
from sf_brax.workers.shares import ShareMeter
from sf_brax.workers.slots import settle

log = logging.getLogger(__name__)
_ORDER_SECONDS = 1.0  # for an order to stop to arrive, after another rank has obeyed its own


class LearnerWorker(Component):
    """Emits `batch_done()`."""

    waiting_label = "wait_for_batch"

    def __init__(self, host: Host) -> None:
        config, job, self._device = host.job.config, host.job, host.device()
        super().__init__(host, job.roster.learner, f"Learner {job.policy}")
        beat = self.heartbeat.beat
        self._collective = Collective(job.team, job.on_gpu, beat) if job.team else None
        ranks = self._collective or Ranks()
        setup = Setup(
            config, job.env.shape, self._device, host.threads, ranks, host.teacher, job.replay
        )
        self.algorithm: Algorithm = chosen(ALGORITHMS, config.loss.algo)(setup)
        outcomes = self.algorithm.batch.outcomes
        self._episodes = Episodes(outcomes, config.report.stats_avg, setup.ranks)
        self._ranks, self.curriculum = setup.ranks, Curriculum(host, setup.ranks)
        self._widening: Widening | None = None
        self._env_steps = self._reported_steps = self._restore()
        self._shares = ShareMeter()
        self._reporter = Reporter(
            host, self.algorithm, self._episodes, self.curriculum, self._waiting_scalars
        )
        self._evaluator: Evaluator | None = None
        if config.report.eval_every_steps and job.rank == 0:
            self.heartbeat.enter(Phase.COMPILING)
            self._evaluator = Evaluator(host, self.algorithm.model)
        self._update = self._graphed_update()
        tf32 = job.on_gpu and torch.backends.cuda.matmul.allow_tf32
        log.info(
            "%s learns on %s in %s, with %s gradients",
            self.object_id,
            torch.cuda.get_device_name() if job.on_gpu else f"{host.threads.count} CPU threads",
            "bf16" if self.algorithm.dtype == torch.bfloat16 else "TF32" if tf32 else "fp32",
            self.algorithm.gradients_by,
        )

    def _restore(self) -> int:
        """Returns the frames that were trained on before."""
        saved, start = self.host.checkpoint, self.host.job.start
        if not saved or (start.weights_only and start.teacher):
            return 0
        if start.weights_only:
            own, weights = saved.get(OWN_KEY, {}), saved["model"]
            self._widening = Widening.of(self.config.model, own, self.host.job.env.shape)
            if self._widening:
                weights = self._widening.widened(weights)
                log.info("%d new observations start at weight 0", len(self._widening.new_rows))
            self.algorithm.model.load(weights)
            return 0
        self.algorithm.restore(saved, start.rate_was_typed)
        self._episodes.restore(saved)
        log.info(
            "Loaded experiment state at self.train_step=%d, self.env_steps=%d",
            *(saved["train_step"], saved["env_steps"]),
        )
        return int(saved["env_steps"])

    def _may_capture(self) -> bool:
        # A capture that failed on one rank would leave the others waiting for its collectives.
        # Nor would a graph replay the Python in the user's code.
        return self.host.job.on_gpu and not (self._collective or self.config.own_code)

    def _graphed_update(self) -> Graphed:
        def update() -> None:
            self._episodes.record()
            self.algorithm.update()

        state = [*self.algorithm.state_tensors(), *self._episodes.state_tensors()]
        return Graphed("update", update, state, self._may_capture())

    def _waiting_scalars(self) -> dict[str, float]:
        seconds = {"perf/learner_wait_share": self.seconds_waited}
        if not self._collective:
            return self._shares.since_last(seconds)
        seconds["perf/rank_wait_share"] = self._collective.seconds
        per_update = self._collective.bytes / max(self._collective.meetings, 1)
        return self._shares.since_last(seconds) | {"perf/bytes_per_update": per_update}

    def _go_on(self) -> bool:
        self.heartbeat.beat()
        return not self.host.stopping

    def _meet_ranks(self, collective: Collective) -> bool:
        """Ranks part only here, between updates, where the learner's state is whole."""
        try:
            with self.profile.time("wait_for_ranks"):
                return collective.meet(self._go_on)
        except RankLost:
            self._report_the_rest()
            deadline = time.monotonic() + _ORDER_SECONDS
            while self._go_on():
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.02)
            return False

    def _retune(self, order: Retune) -> None:
        self.algorithm.retune(order.config)
        self.curriculum.reshape(order.shaping)
        if order.donor:
            donor = from_bytes(order.donor)
            self.algorithm.adopt(donor)
            self._episodes.adopt(donor)
        self._update = self._graphed_update()

    def on_batch_ready(self) -> None:
        if self.host.stopping:
            return
        for order in self.host.channel.received():
            self._retune(order)
        with self.working("train", self._update.will_capture):
            if self._collective and not self._meet_ranks(self._collective):
                return
            finished = self._train()
        if finished:
            self._reported_steps = self._env_steps
            self.host.channel.send(Finished())
        else:
            self.emit("batch_done")

    def _train(self) -> bool:
        """Returns whether that was the last update."""
        with self.profile.time("update"):
            if self._widening:
                self._widening.measure(self.algorithm.model, self.algorithm.batch.obs, self._ranks)
                self._widening = None
            self.curriculum.gather(self.algorithm.batch.intake.samplers)
            self.algorithm.prepare(self._env_steps)
            self._update()
            settle(self._device)
        before = self._env_steps
        self._env_steps += self.config.batch.samples * self.host.job.ranks
        finished = self._env_steps > self.config.run.train_for_env_steps
        results: dict[str, float] = {}
        if self._evaluator and self._evaluator.is_due(before, self._env_steps):
            with self.profile.time("evaluate"):
                values = self.curriculum.values(self._env_steps)
                results = self._evaluator.evaluate(self._env_steps, values, self._go_on)
        with self.profile.time("report"):
            self._reporter.after_update(self._env_steps, finished, results)
        return finished

    def _report_the_rest(self) -> None:
        if self._env_steps != self._reported_steps:
            self._reported_steps = self._env_steps
            self._reporter.finish(self._env_steps)

    def stop(self) -> None:
        self._report_the_rest()
        super().stop()
