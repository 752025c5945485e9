"""A RolloutWorker fills each slot that it is given with one rollout of its agents."""

import collections
import logging
import math
import time

from sf_brax.trainer.collector import Collector
from sf_brax.trainer.learner import Learner
from sf_brax.trainer.overlap import Overlap
from sf_brax.trainer.sampler import make_sampler
from sf_brax.trainer.slots import Slot, synchronize
from sf_brax.workers.component import Component, Host, ShareMeter
from sf_brax.workers.heartbeat import Phase
from sf_brax.workers.inference_worker import InferenceWorker
from sf_brax.workers.messages import Scalars

log = logging.getLogger(__name__)


class RolloutWorker(Component):
    """The worker emits `slot_filled(worker, slot)`."""

    waiting_label = "wait_for_trajectories"

    def __init__(self, host: Host, worker: int) -> None:
        super().__init__(host, host.job.topology.rollout(worker))
        with self.heartbeat.during(Phase.COMPILING):
            self.worker, self.sampler = worker, make_sampler(host.context, worker)
        self._shares, self._reported = ShareMeter(), -math.inf
        envs = self.sampler.envs
        log.info(
            "%s steps %d agents of %s. Engine: %s",
            *(self.object_id, envs.agents, host.job.env.spec, envs.description),
        )
        actor, critic = (", ".join(groups) for groups in envs.shape.groups())
        if critic and worker == 0:
            log.info("The actor observes %s, and the critic %s", actor, critic)
        if host.context.resumed and not self.sampler.is_restored:
            log.info("%s starts new episodes: no saved state fits its agents", self.object_id)

    def slot(self, index: int) -> Slot:
        return self.host.arena.slots[self.worker][index]

    def hand_over(self, index: int) -> None:
        self.emit("slot_filled", self.worker, index)

    def _report_waiting(self) -> None:
        """Call this within a job. Between jobs, a wait that has begun would count too late."""
        now, interval = time.monotonic(), self.config.report.experiment_summaries_interval
        if self.worker == 0 and not self.is_joint and now - self._reported >= interval:
            self._reported = now
            waited = {"perf/sampler_wait_share": self.seconds_waited}
            self.host.channel.send(Scalars(self._shares.since_last(waited)))


class LocalRolloutWorker(RolloutWorker):
    """This worker calls an inference worker in the same process, so a rollout needs no signals."""

    def __init__(self, host: Host, worker: int, inference: InferenceWorker) -> None:
        super().__init__(host, worker)
        self._collector = Collector(self.config, self.sampler, inference, self.profile, self.go_on)

    def overlap_with(self, learner: Learner) -> Overlap:
        self.overlap = Overlap(self.host.context, self._collector, learner, self.slot(0))
        return self.overlap

    def on_slot_free(self, index: int) -> None:
        half = self.overlap or self._collector
        with self.working("rollout", half.will_capture):
            half.fill(self.slot(index))
            self._report_waiting()
        if not self.host.stopping:
            self.hand_over(index)


class RemoteRolloutWorker(RolloutWorker):
    """This worker emits `actions_needed(worker, slot, t)` at each step, for another process."""

    def __init__(self, host: Host, worker: int) -> None:
        super().__init__(host, worker)
        self._free: collections.deque[int] = collections.deque()

    def on_slot_free(self, index: int) -> None:
        self._free.append(index)
        if len(self._free) == 1:
            self._begin()

    def _begin(self) -> None:
        with self.working("begin_rollout"):
            slot = self.slot(self._free[0])
            self.sampler.envs.parameters.copy_(slot.parameters)
            self.sampler.draw(slot)
            self.sampler.begin(slot)
            synchronize(self.sampler.envs.device)
        self.emit("actions_needed", self.worker, self._free[0], 0)

    def on_actions_ready(self, index: int, t: int) -> None:
        slot, last = self.slot(index), t + 1 == self.config.batch.rollout
        with self.working("env_step"):
            self.sampler.step(slot, t)
            if last:
                self.sampler.end(slot)
                self._report_waiting()
            synchronize(self.sampler.envs.device)
        if not last:
            self.emit("actions_needed", self.worker, index, t + 1)
            return
        self.hand_over(self._free.popleft())
        if self._free:
            self._begin()
