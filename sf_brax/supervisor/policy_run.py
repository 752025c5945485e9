"""A `PolicyRun` is one policy's training, across the generations of workers that do it."""

import dataclasses
import logging
import time
from collections.abc import Iterable

import psutil
from signal_slot.queue_utils import get_mp_queue

from sf_brax.config.settings import Config
from sf_brax.processes.shared_file import SharedFile
from sf_brax.runs.formats import Snapshot, UpdateReport
from sf_brax.runs.policy_record import PolicyRecord
from sf_brax.supervisor.generation import Generation
from sf_brax.supervisor.plan import PolicyPlan
from sf_brax.workers import entry
from sf_brax.workers.heartbeat import Order
from sf_brax.workers.job import Job
from sf_brax.workers.messages import (
    Cause,
    Failure,
    Finished,
    Message,
    Retune,
    Scalars,
    Started,
    Stopped,
)

log = logging.getLogger(__name__)
_QUEUE_BYTES = 1 << 20  # thousands of signals, and the slots bound how many are in flight


class PolicyRun:
    def __init__(self, plan: PolicyPlan, record: PolicyRecord) -> None:
        self.policy, self.config, self.record = plan.policy, plan.config, record
        self.start, self.env_steps = plan.start, plan.env_steps  # of the newest snapshot
        self.shaping = plan.shaping
        self.failures: list[Failure] = []  # since the last progress
        self.finished = self.env_steps > self.config.run.train_for_env_steps
        self._workers: tuple[Generation, SharedFile] | None = None
        self._starting: set[str] = set()
        self._measured = time.monotonic()

    @property
    def has_workers(self) -> bool:
        return self._workers is not None

    @property
    def is_ready(self) -> bool:
        """Whether its workers have accepted all that they could refuse."""
        return self.has_workers and not self._starting

    @property
    def _generation(self) -> Generation:
        assert self._workers is not None
        return self._workers[0]

    def launch(self, job: Job) -> None:
        specs, interval = job.topology.processes(), self.config.report.heartbeat_reporting_interval
        queues = {spec.name: get_mp_queue(_QUEUE_BYTES) for spec in specs if len(specs) > 1}
        generation, memory = self._workers = Generation(specs, interval), SharedFile()
        self._starting = set(generation.board.components)
        for spec in specs:
            generation.spawn(spec, entry.train, job, spec, queues, memory)

    def poll(self, sharing: int) -> Failure | None:
        failure = self._handle(self._generation.poll(sharing))
        if time.monotonic() - self._measured > self.config.report.experiment_summaries_interval:
            self._measured = time.monotonic()
            self.record.scalars(_memory_scalars(self._generation))
        return failure

    def let_run(self) -> None:
        if self.is_ready and self._generation.board.order is Order.WAIT:
            self.record.progress.begin()
            self._generation.board.give(Order.RUN)

    def retune(self, config: Config, donor: bytes | None) -> None:
        self.config = config
        self._generation.children[0].send(Retune(config, donor, self.shaping))

    def order_stop(self) -> None:
        self._generation.board.give(Order.STOP)

    def stop(self, deadline: float) -> Failure | None:
        """Let the learner end its update. After `deadline`, its last snapshot serves."""
        grace = deadline - time.monotonic() if self.is_ready else 0
        failure = self._handle(self._generation.stop(grace))
        self.kill()
        return failure if failure and failure.cause is Cause.NUMBERS else None

    def kill(self) -> None:
        if self._workers:
            (generation, memory), self._workers = self._workers, None
            self._handle(m for m in generation.kill() if isinstance(m, UpdateReport | Snapshot))
            memory.close()

    def _handle(self, messages: Iterable[Message]) -> Failure | None:
        for message in messages:
            match message:
                case Failure():
                    return message
                case Started(component):
                    log.info("Heartbeat connected on %s", component)
                    self._starting.remove(component)
                case UpdateReport():
                    self.record.progress.update(message)
                case Scalars(values):
                    self.record.scalars(values)
                case Snapshot():
                    self._on_snapshot(message)
                case Finished():
                    self.finished = True
                case Stopped(component):
                    log.info("Component %s stopped!", component)
        return None

    def _on_snapshot(self, snapshot: Snapshot) -> None:
        best = self.start.best if snapshot.new_best is None else snapshot.new_best
        self.start = dataclasses.replace(
            self.start, checkpoint=snapshot.data, weights_only=False, best=best
        )
        self.env_steps = snapshot.env_steps
        self.finished |= snapshot.env_steps > self.config.run.train_for_env_steps
        self.failures.clear()
        self.record.checkpoints.offer(snapshot)


def _memory_scalars(generation: Generation) -> dict[str, float]:
    return {
        "stats/master_process_memory_mb": psutil.Process().memory_info().rss / 1e6,
        "stats/memory_learner": generation.children[0].megabytes(),
        "stats/memory_policy_worker": generation.children[-1].megabytes(),
    }
