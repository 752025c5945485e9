"""RolloutWorker: fills each slot that it is given with one rollout of its agents."""

import collections
import contextlib
import logging
import math
import time
from typing import Any

import torch

from sf_brax.envs.create import create_envs
from sf_brax.workers.component import Component, Host
from sf_brax.workers.curriculum import restore_lasting, schedule_of
from sf_brax.workers.graphs import Graphed
from sf_brax.workers.heartbeat import Phase
from sf_brax.workers.inference_worker import InferenceWorker
from sf_brax.workers.messages import Scalars
from sf_brax.workers.sampler import Sampler
from sf_brax.workers.shares import ShareMeter
from sf_brax.workers.slots import Slot, make_slot, settle, zeroed

log = logging.getLogger(__name__)


class RolloutWorker(Component):
    """Emits `slot_filled(worker, slot)`."""

    waiting_label = "wait_for_trajectories"

    def __init__(self, host: Host, worker: int) -> None:
        super().__init__(host, host.job.roster.rollout(worker))
        self.worker, self.device = worker, host.device(worker)
        settings, resumed = self.config.env, host.resumed
        with self.on_device(), self.heartbeat.during(Phase.COMPILING):
            envs = create_envs(
                host.job.env,
                settings.env_agents,
                settings.episode_length,
                self.device,
                host.threads,
            )
            number = host.job.rank * self.config.placement.num_workers + worker
            frames = resumed["env_steps"] if resumed else 0
            envs.set_parameters(schedule_of(host).at(frames))
            self.sampler = Sampler(self.config, envs, number, frames)
        self._shares, self._reported = ShareMeter(), -math.inf
        log.info(
            "%s steps %d agents of %s. Engine: %s",
            *(self.object_id, envs.agents, host.job.env.spec, envs.description),
        )
        actor, critic = (", ".join(groups) for groups in envs.shape.groups())
        if critic and worker == 0:
            log.info("The actor observes %s, and the critic %s", actor, critic)
        saved = host.saved_sampler(worker)
        if resumed and not (saved and self.sampler.restore(saved)):
            log.info("%s starts new episodes: no saved state fits its agents", self.object_id)
            with self.on_device():
                if restore_lasting(host, envs, number):
                    self.sampler.obs.copy_(envs.reset(None))

    def on_device(self) -> contextlib.AbstractContextManager[Any]:
        is_cuda = self.device.type == "cuda"
        return torch.cuda.device(self.device) if is_cuda else contextlib.nullcontext()

    def on_memory_ready(self, handle: bytes) -> None:
        self.host.arena.attach(handle)

    def slot(self, index: int) -> Slot:
        return self.host.arena.slots[self.worker][index]

    def hand_over(self, index: int) -> None:
        self.emit("slot_filled", self.worker, index)
        now, interval = time.monotonic(), self.config.report.experiment_summaries_interval
        if self.worker == 0 and now - self._reported >= interval:
            self._reported = now
            waited = {"perf/sampler_wait_share": self.seconds_waited}
            self.host.channel.send(Scalars(self._shares.since_last(waited)))


class LocalRolloutWorker(RolloutWorker):
    """Calls an inference worker in the same process, so a rollout needs no signals."""

    def __init__(self, host: Host, worker: int, inference: InferenceWorker) -> None:
        super().__init__(host, worker)
        self._inference = inference
        # A graph needs fixed addresses on its own GPU, so there the rollout goes to a private slot.
        self._private: Slot | None = None
        if self.device.type == "cuda":
            slot = self._private = make_slot(
                host.arena.table, zeroed(host.arena.table, self.device)
            )
            data, envs = slot.trajectories, self.sampler.envs
            state = [envs.state, self.sampler.obs, data.actions, data.log_probs, data.outcomes]
            state.append(self.sampler.memory)
            # A graph would not replay the Python in the user's encoder.
            capture = envs.capturable and not self.config.model.custom_encoder
            self._graph = Graphed("rollout", lambda: self.roll(slot), state, capture)

    def roll(self, slot: Slot) -> None:
        self._inference.load(slot)
        self.sampler.begin(slot)
        for t in range(self.config.batch.rollout):
            if self.host.stopping:
                return
            with self.profile.time("wait_for_actions"):
                self._inference.act([(slot, t)])
            with self.profile.time("env_step"):
                self.sampler.step(slot, t)
            self.heartbeat.beat()
        self.sampler.end(slot)

    def _fill_on_gpu(self, shared: Slot, private: Slot) -> None:
        private.params.copy_(shared.params)
        private.transform.copy_(shared.transform)
        private.trajectories.versions.copy_(shared.trajectories.versions)
        self.sampler.draw(private)
        self._graph()
        shared.memory.copy_(private.memory)
        settle(self.device)

    def on_slot_free(self, index: int) -> None:
        slot = self.slot(index)
        compiling = self._private is not None and self._graph.will_capture
        with self.on_device(), self.working("rollout", compiling):
            self.sampler.envs.parameters.copy_(slot.parameters)
            if self._private:
                self._fill_on_gpu(slot, self._private)
            else:
                self.sampler.draw(slot)
                self.roll(slot)
        if not self.host.stopping:
            self.hand_over(index)


class RemoteRolloutWorker(RolloutWorker):
    """Emits `actions_needed(worker, slot, t)` at every step, for another process to answer."""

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
            settle(self.device)
        self.emit("actions_needed", self.worker, self._free[0], 0)

    def on_actions_ready(self, index: int, t: int) -> None:
        slot, last = self.slot(index), t + 1 == self.config.batch.rollout
        with self.working("env_step"):
            self.sampler.step(slot, t)
            if last:
                self.sampler.end(slot)
            settle(self.device)
        if not last:
            self.emit("actions_needed", self.worker, index, t + 1)
            return
        self.hand_over(self._free.popleft())
        if self._free:
            self._begin()
