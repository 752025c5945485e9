"""Runs generations of workers until training is finished, interrupted or beyond saving."""

import dataclasses
import logging
import time
from collections.abc import Iterable
from enum import IntEnum

import psutil
from signal_slot.queue_utils import get_mp_queue

from sf_brax.envs.prepare import PreparedEnv, fall_back, find_prepared
from sf_brax.envs.shape import EnvShape
from sf_brax.errors import UsageError
from sf_brax.kernel.target import CUDA, host_cpu
from sf_brax.runs.formats import Progress, Snapshot
from sf_brax.runs.profile import Profile
from sf_brax.runs.recorder import Recorder
from sf_brax.supervisor.generation import Generation
from sf_brax.supervisor.plan import Plan
from sf_brax.supervisor.signals import StopRequest
from sf_brax.workers import entry
from sf_brax.workers.heartbeat import Order
from sf_brax.workers.job import Job
from sf_brax.workers.messages import Cause, Failure, Finished, Message, Scalars, Started, Stopped
from sf_brax.workers.placement import Seat, seats
from sf_brax.workers.shared_file import SharedFile

log = logging.getLogger(__name__)
_STOP_GRACE = 3.0  # seconds for the learner to end its update; after that its last snapshot serves
_QUEUE_BYTES = 1 << 20  # thousands of signals, and the slots bound how many are in flight


class ExitCode(IntEnum):
    """A run that a signal interrupted exits with 128 plus the signal's number."""

    FINISHED = 0
    FAILED = 1
    BAD_INPUT = 2


class Runner:
    def __init__(self, plan: Plan, stop: StopRequest, recorder: Recorder) -> None:
        self._plan, self._config, self._stop, self._recorder = plan, plan.config, stop, recorder
        self._interval = plan.config.report.heartbeat_reporting_interval
        self._engine = plan.config.env.env_engine
        self._env: PreparedEnv | None = None
        self._start, self._env_steps = plan.start, plan.env_steps
        self._failures: list[Failure] = []  # since the last progress
        self._starting: set[str] = set()
        self._finished = False
        self._profile = Profile()

    def run(self) -> int:
        """Returns the exit code. Raises `UsageError` only while the disk is still untouched."""
        try:
            failure = self._run_generations()
        finally:
            saved = self._recorder.finish()
        if self._recorder.is_open:
            log.info("%s", self._profile.tree("Runner"))
            log.info("%s", self._recorder.progress.collected_line())
        if failure:
            log.error("Training failed. %s", failure.text)
        if failure or not saved:
            return ExitCode.FAILED
        return (
            ExitCode.FINISHED
            if self._finished or not self._stop.signal
            else 128 + self._stop.signal
        )

    def _run_generations(self) -> Failure | None:
        limit = self._config.report.max_restarts
        while not (self._finished or self._stop.signal):
            failure = self._train(self._env) if self._env else self._prepare()
            if failure is None or self._finished:
                continue
            if failure.cause is Cause.KERNEL:
                fall_back(self._config.env.spec, self._engine, failure.text)
                self._engine, self._env = "xla", None
                continue
            if failure.cause is Cause.USAGE and not self._recorder.is_open:
                raise UsageError(failure.text)
            if failure.cause is not Cause.CRASH:
                return failure
            log.error("%s", failure.text)
            self._failures.append(failure)
            if len(self._failures) > limit:
                first = self._failures[0].text
                return Failure(
                    Cause.CRASH, f"--max_restarts={limit} is used up. First cause: {first}"
                )
            log.warning(
                "Restarting the workers from frame %d (restart %d of %d)",
                *(self._env_steps, len(self._failures), limit),
            )
            self._recorder.restart(self._env_steps)
        return None

    def _prepare(self) -> Failure | None:
        """Get the env from the cache, or else from a process that imports JAX."""
        spec, target = self._config.env.spec, CUDA if self._plan.on_gpu else host_cpu()
        self._env = find_prepared(spec, self._engine, target)
        if not self._env:
            log.info("Loading %s from Brax...", spec)
            seat = Seat("compiler", (entry.COMPILER,))
            generation = Generation([seat], self._interval)
            try:
                generation.spawn(seat, entry.compile_env, spec, self._engine, target)
                while not (self._env or self._stop.signal):
                    with self._profile.time("compile"):
                        failure = self._handle(generation.poll())
                    if failure and not self._env:
                        return failure
            finally:
                generation.kill()
        if self._env:
            self._plan.check_sizes(self._env.shape)
        return None

    def _train(self, env: PreparedEnv) -> Failure | None:
        job = Job(self._config, env, self._plan.on_gpu, self._start)
        placed = seats(self._config.placement)
        queues = {s.name: get_mp_queue(_QUEUE_BYTES) for s in placed} if len(placed) > 1 else {}
        generation, memory = Generation(placed, self._interval), SharedFile()
        self._starting = set(generation.board.components)
        try:
            for seat in placed:
                generation.spawn(seat, entry.train, job, seat, queues, memory)
            with self._profile.time("main_loop"):
                failure = self._watch(generation)
            if failure:
                return failure
            if self._stop.signal:
                log.info("Received %s: saving and stopping...", self._stop.signal.name)
            failure = self._handle(generation.stop(0 if self._starting else _STOP_GRACE))
            return failure if failure and failure.cause is Cause.NUMBERS else None
        finally:
            self._handle(m for m in generation.kill() if isinstance(m, Progress | Snapshot))
            memory.close()

    def _watch(self, generation: Generation) -> Failure | None:
        measured = time.monotonic()
        while not (self._finished or self._stop.signal):
            if failure := self._handle(generation.poll()):
                return failure
            if not self._starting and generation.board.order is Order.WAIT:
                generation.board.give(Order.RUN)
            self._recorder.tick()
            if self._recorder.progress.training_seconds() > self._config.run.train_for_seconds:
                self._finished = True
            if time.monotonic() - measured > self._config.report.experiment_summaries_interval:
                measured = time.monotonic()
                self._recorder.scalars(_memory_scalars(generation))
        return None

    def _handle(self, messages: Iterable[Message]) -> Failure | None:
        for message in messages:
            match message:
                case Failure():
                    return message
                case EnvShape():
                    self._plan.check_sizes(dataclasses.replace(message, state_fields=()))
                case PreparedEnv():
                    self._env = message
                case Started(component):
                    self._on_started(component)
                case Progress():
                    self._recorder.update(message)
                case Scalars(values):
                    self._recorder.scalars(values)
                case Snapshot():
                    self._on_snapshot(message)
                case Finished():
                    self._finished = True
                case Stopped(component):
                    log.info("Component %s stopped!", component)
        return None

    def _on_started(self, component: str) -> None:
        log.info("Heartbeat connected on %s", component)
        self._starting.remove(component)
        if not self._starting:  # whatever the workers could refuse, they have accepted
            self._recorder.begin()

    def _on_snapshot(self, snapshot: Snapshot) -> None:
        best = self._start.best if snapshot.new_best is None else snapshot.new_best
        self._start = dataclasses.replace(
            self._start, checkpoint=snapshot.data, weights_only=False, best=best
        )
        self._env_steps = snapshot.env_steps
        self._finished |= snapshot.env_steps > self._config.run.train_for_env_steps
        self._failures.clear()
        self._recorder.snapshot(snapshot)


def _memory_scalars(generation: Generation) -> dict[str, float]:
    return {
        "stats/master_process_memory_mb": psutil.Process().memory_info().rss / 1e6,
        "stats/memory_learner": generation.children[0].megabytes(),
        "stats/memory_policy_worker": generation.children[-1].megabytes(),
    }
