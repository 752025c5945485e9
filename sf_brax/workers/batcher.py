"""Batcher: copies filled slots into the learner's batch, and frees them with the newest weights."""

import collections
import dataclasses
from typing import Any

from sf_brax.algorithms.protocol import Algorithm
from sf_brax.algorithms.trajectories import Trajectories
from sf_brax.workers.component import Component, Host
from sf_brax.workers.curriculum import Curriculum
from sf_brax.workers.heartbeat import Order
from sf_brax.workers.slots import Slot, settle


class Batcher(Component):
    """Emits `memory_ready(handle)`, `slot_free/WORKER(slot)` and `batch_ready()`.

    Asynchronously, a slot is freed as soon as it is copied, so the next rollout overlaps the
    update. Otherwise slots wait for the update's weights.
    """

    def __init__(self, host: Host, algorithm: Algorithm, curriculum: Curriculum) -> None:
        super().__init__(host, host.job.roster.batcher, f"Batcher {host.job.policy}")
        self._algorithm, self._intake = algorithm, algorithm.batch.intake
        placement = self.config.placement
        self._intake.frames = host.resumed["env_steps"] if host.resumed else 0
        # Of whole batches, so that the env's parameters do not depend on who delivers first.
        self._curriculum, self._batched = curriculum, self._intake.frames
        self._intake.samplers = [host.saved_sampler(k) for k in range(placement.num_workers)]
        self._handle, self._began = host.arena.create(), False
        self._filled: collections.deque[tuple[int, int]] = collections.deque()
        self._copied: list[tuple[int, int]] = []
        self._read = self._written = 0  # trajectories: of the oldest filled slot, and of the batch
        self._overlap = placement.async_rl and placement.num_batches_to_accumulate > 1

    def on_tick(self) -> None:
        if self._began or self.host.board.order is not Order.RUN:
            return
        self._began = True
        slots = self.host.arena.slots
        self._copied = [(w, k) for k in range(len(slots[0])) for w in range(len(slots))]
        self.emit("memory_ready", self._handle)
        self._free_copied()

    def on_slot_filled(self, worker: int, index: int) -> None:
        collected = self.config.env.env_agents * self.config.batch.rollout
        self._intake.frames += collected * self.host.job.ranks  # the ranks keep in step
        self._filled.append((worker, index))
        self._assemble()

    def on_batch_done(self) -> None:
        self._written = 0
        self._free_copied()
        self._assemble()

    def _assemble(self) -> None:
        size, agents = self.config.batch.trajectories, self.config.env.env_agents
        if self._written == size or not self._filled:
            return
        with self.working("batching"):
            while self._filled and self._written < size:
                worker, index = self._filled[0]
                slot = self.host.arena.slots[worker][index]
                count = min(agents - self._read, size - self._written)
                for field in dataclasses.fields(Trajectories):
                    source = getattr(slot.trajectories, field.name).narrow(-1, self._read, count)
                    target = getattr(self._algorithm.batch, field.name)
                    target.narrow(-1, self._written, count).copy_(source)
                self._read, self._written = (self._read + count) % agents, self._written + count
                if self._read == 0:
                    self._intake.samplers[worker] = self._sampler_state(slot)
                    self._copied.append(self._filled.popleft())
        if self._written == size:
            self._batched += self.config.batch.samples * self.host.job.ranks
        if self._overlap or (self.config.placement.async_rl and self._written < size):
            self._free_copied()
        if self._written == size:
            self.emit("batch_ready")

    def _sampler_state(self, slot: Slot) -> dict[str, Any]:
        """After the rollout in this slot."""
        tensors = {
            "state": slot.env_state,
            "obs": slot.trajectories.obs[-1],
            "rollouts": slot.rollouts,
        }
        if slot.trajectories.states.numel():
            tensors["memory"] = slot.trajectories.states[-1]
        fields = list(self.host.job.env.shape.state_fields)
        return {"fields": fields} | {name: x.clone() for name, x in tensors.items()}

    def _free_copied(self) -> None:
        if not self._copied:
            return
        with self.working("releasing_batches"):
            for worker, index in self._copied:
                slot = self.host.arena.slots[worker][index]
                self._algorithm.publish(slot.params, slot.transform, slot.trajectories.versions)
                self._curriculum.publish(slot.parameters, self._batched)
            settle(self.host.device())
        for worker, index in self._copied:
            self.emit(f"slot_free/{worker}", index)
        self._copied = []
