"""Builds one process's components and connects them to all the others.

Every process runs the same wiring. A component that lives elsewhere is a bare stand-in on a loop
that has that process's queue, so a signal reaches it wherever the placement puts it.
"""

import logging
import time
from collections.abc import Mapping
from typing import Any

import torch
from signal_slot.signal_slot import EventLoop, EventLoopObject, Timer, configure_logger

from sf_brax.errors import UsageError
from sf_brax.hardware.threads import Threads
from sf_brax.processes.shared_file import SharedFile
from sf_brax.runs import checkpoint_bytes
from sf_brax.workers.batcher import Batcher
from sf_brax.workers.channel import Channel
from sf_brax.workers.component import Component, Host
from sf_brax.workers.heartbeat import Board, Order, Phase
from sf_brax.workers.inference_worker import InferenceWorker
from sf_brax.workers.job import Job
from sf_brax.workers.learner_worker import LearnerWorker
from sf_brax.workers.messages import Started
from sf_brax.workers.placement import Roster, Seat
from sf_brax.workers.rollout_worker import LocalRolloutWorker, RemoteRolloutWorker
from sf_brax.workers.slots import Arena

_TICK_SECONDS = 0.05


def connections(roster: Roster) -> list[tuple[str, str, str, str]]:
    """Every emitter, signal, receiver and slot."""
    placement, batcher, learner = roster.placement, roster.batcher, roster.learner
    wires = [
        (batcher, "batch_ready", learner, "on_batch_ready"),
        (learner, "batch_done", batcher, "on_batch_done"),
    ]
    for worker in range(placement.num_workers):
        rollout = roster.rollout(worker)
        inference = roster.inference(roster.inference_index(worker))
        wires += [
            (batcher, "memory_ready", rollout, "on_memory_ready"),
            (batcher, f"slot_free/{worker}", rollout, "on_slot_free"),
            (rollout, "slot_filled", batcher, "on_slot_filled"),
        ]
        if placement.separate_inference:
            wires += [
                (batcher, "memory_ready", inference, "on_memory_ready"),
                (rollout, "actions_needed", inference, "on_actions_needed"),
                (inference, "requests_waiting", inference, "on_requests_waiting"),
                (inference, f"actions_ready/{worker}", rollout, "on_actions_ready"),
            ]
    return wires


def _build(host: Host, seat: Seat) -> dict[str, Component]:
    placement, roster = host.job.config.placement, host.job.roster
    built: dict[str, Any] = {}

    def add(component: Component) -> None:
        component.heartbeat.enter(Phase.WAITING)
        built[component.object_id] = component

    if roster.learner in seat.components:
        add(learner := LearnerWorker(host))
        add(Batcher(host, learner.algorithm, learner.curriculum))
    for index in range(placement.num_workers):
        if roster.inference(index) in seat.components:
            add(InferenceWorker(host, index))
        if roster.rollout(index) in seat.components:
            if placement.separate_inference:
                add(RemoteRolloutWorker(host, index))
            else:
                add(LocalRolloutWorker(host, index, built[roster.inference(index)]))
    return built


class _Clock(EventLoopObject):  # type: ignore[misc]
    """Beats for the waiting components from their own loop, and obeys the order to stop."""

    def __init__(self, host: Host, components: Mapping[str, Component]) -> None:
        super().__init__(host.loop, "clock")
        self._host, self._components = host, list(components.values())
        self._timer = Timer(host.loop, _TICK_SECONDS)
        self._timer.timeout.connect(self.on_tick)

    def on_tick(self) -> None:
        self._timer.start()
        for component in self._components:
            component.heartbeat.beat()
            component.on_tick()
        if self._host.stopping:
            self._timer.stop()
            self._host.loop.should_terminate = True


def _threads(job: Job, seat: Seat) -> Threads:
    placement = job.config.placement
    shared_by = 1 if job.roster.learner in seat.components else placement.num_workers
    count = placement.num_threads or -(-job.cores // shared_by)
    steady = placement.serial_mode or not placement.async_rl

    def setup() -> None:
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)

    return Threads(1 if job.on_gpu else count, steady, setup)


def _load_checkpoint(job: Job) -> checkpoint_bytes.Checkpoint | None:
    if job.start.checkpoint is None:
        return None
    loaded = checkpoint_bytes.from_bytes(job.start.checkpoint)
    if not checkpoint_bytes.is_finite(loaded):
        raise UsageError("The checkpoint holds NaNs. Move it away, to start from an earlier one.")
    return loaded


def _loop(seat: Seat, queue: Any) -> EventLoop:
    loop = EventLoop(seat.name, serial_mode=True)
    if queue is not None:
        loop.signal_queue = queue
    return loop


def run_seat(
    channel: Channel,
    board: Board,
    job: Job,
    seat: Seat,
    queues: Mapping[str, Any],
    file: SharedFile,
) -> None:
    """Run this process's components until the supervisor stops them."""
    silent = logging.Logger("signal_slot")  # it would repeat the traceback that the failure has
    silent.addHandler(logging.NullHandler())
    configure_logger(silent)
    placement = job.config.placement
    if job.on_gpu:
        torch.backends.cuda.matmul.allow_tf32 = placement.precision != "fp32"
    loops = {other: _loop(other, queues.get(other.name)) for other in job.roster.seats()}
    threads = _threads(job, seat)
    host = Host(job, _load_checkpoint(job), loops[seat], board, channel, Arena(job, file), threads)
    components = _build(host, seat)
    everyone = {
        name: components.get(name) or EventLoopObject(loop, name)
        for other, loop in loops.items()
        for name in other.components
    }
    for emitter, signal, receiver, slot in connections(job.roster):
        everyone[emitter].connect(signal, everyone[receiver], slot)
    _Clock(host, components)
    for name in components:
        channel.send(Started(name))
    host.loop.exec()
    for component in components.values():
        component.stop()
    while job.on_gpu and job.roster.batcher in components and board.order != Order.EXIT:
        time.sleep(0.01)  # the others may still hold this process's GPU memory
