"""Batcher: copies filled slots into the learner's batch, and frees them with the newest weights."""

import collections
import dataclasses

from sf_brax.algo.learner import Counter, Learner
from sf_brax.algo.trajectories import Trajectories
from sf_brax.workers.component import Component, Host
from sf_brax.workers.heartbeat import Order
from sf_brax.workers.slots import Slot, settle


class Intake:
    """What the batcher has taken in: a count, and each sampler's state after its last rollout."""

    def __init__(self, host: Host) -> None:
        workers = host.job.config.placement.num_workers
        self.samples = host.resumed["env_steps"] if host.resumed else 0
        self.samplers = [host.saved_sampler(worker) for worker in range(workers)]
        self._fields = list(host.job.env.shape.state_fields)

    def note(self, worker: int, slot: Slot) -> None:
        tensors = {
            "state": slot.env_state,
            "obs": slot.trajectories.obs[-1],
            "rollouts": slot.rollouts,
        }
        if slot.trajectories.states.numel():
            tensors["memory"] = slot.trajectories.states[-1]
        self.samplers[worker] = {"fields": self._fields} | {
            k: x.clone() for k, x in tensors.items()
        }


class Batcher(Component):
    """Emits `memory_ready(handle)`, `slot_free/WORKER(slot)` and `batch_ready()`.

    Asynchronously, a slot is freed as soon as it is copied, so the next rollout overlaps the
    update. Otherwise slots wait for the update's weights.
    """

    def __init__(self, host: Host, learner: Learner, intake: Intake) -> None:
        super().__init__(host, host.job.roster.batcher, f"Batcher {host.job.policy}")
        self._learner, self._intake = learner, intake
        self._handle, self._began = host.arena.create(), False
        self._filled: collections.deque[tuple[int, int]] = collections.deque()
        self._copied: list[tuple[int, int]] = []
        self._read = self._written = 0  # trajectories: of the oldest filled slot, and of the batch
        placement = self.config.placement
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
        self._intake.samples += collected * self._learner.ranks.count  # the ranks keep in step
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
                    target = getattr(self._learner.batch, field.name)
                    target.narrow(-1, self._written, count).copy_(source)
                self._read, self._written = (self._read + count) % agents, self._written + count
                if self._read == 0:
                    self._intake.note(worker, slot)
                    self._copied.append(self._filled.popleft())
        if self._overlap or (self.config.placement.async_rl and self._written < size):
            self._free_copied()
        if self._written == size:
            self.emit("batch_ready")

    def _free_copied(self) -> None:
        if not self._copied:
            return
        model = self._learner.model
        with self.working("releasing_batches"):
            transform = model.input_transform()
            for worker, index in self._copied:
                slot = self.host.arena.slots[worker][index]
                slot.params.copy_(model.params)
                slot.transform.copy_(transform)
                slot.trajectories.versions.copy_(self._learner.counters[Counter.SGD_STEPS])
            settle(model.params.device)
        for worker, index in self._copied:
            self.emit(f"slot_free/{worker}", index)
        self._copied = []
