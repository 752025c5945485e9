"""What the components of one process share, and what every component does."""

import contextlib
import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from signal_slot.signal_slot import EventLoop, EventLoopObject

from sf_brax.hardware.threads import Threads
from sf_brax.runs.checkpoint_bytes import Checkpoint
from sf_brax.runs.formats import OWN_KEY, TEACHER_KEY
from sf_brax.runs.profile import Profile
from sf_brax.workers.channel import Channel
from sf_brax.workers.heartbeat import Board, Order, Phase
from sf_brax.workers.job import Job
from sf_brax.workers.messages import Stopped
from sf_brax.workers.slots import Arena

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Host:
    job: Job
    checkpoint: Checkpoint | None  # `job.start.checkpoint`, loaded
    loop: EventLoop
    board: Board
    channel: Channel
    arena: Arena
    threads: Threads

    @property
    def stopping(self) -> bool:
        return self.board.order >= Order.STOP

    @property
    def resumed(self) -> Checkpoint | None:
        """The checkpoint, unless only its weights are wanted."""
        return None if self.job.start.weights_only else self.checkpoint

    @property
    def teacher(self) -> dict[str, Any] | None:
        """A student's checkpoint holds its teacher, so that it needs no other run."""
        if self.resumed:
            return dict(self.resumed.get(OWN_KEY, {}).get(TEACHER_KEY, {})) or None
        if not (self.checkpoint and self.job.start.teacher):
            return None
        weights, sizes = self.checkpoint["model"], self.checkpoint[OWN_KEY]["sizes"]
        return {"settings": self.job.start.teacher, "sizes": sizes, "model": weights}

    def saved_sampler(self, worker: int) -> dict[str, Any] | None:
        """A checkpoint holds the agents of rank 0 only."""
        saved = self.resumed.get(OWN_KEY, {}).get("samplers", []) if self.resumed else []
        return saved[worker] if worker < len(saved) and self.job.rank == 0 else None

    def device(self, worker: int | None = None) -> torch.device:
        """A rollout worker's device, or the learner's."""
        if not self.job.on_gpu:
            return torch.device("cpu")
        gpus = self.job.config.placement.actor_worker_gpus
        return torch.device("cuda", 0 if worker is None else gpus[worker % len(gpus)])


class Component(EventLoopObject):  # type: ignore[misc]
    waiting_label = "wait"

    def __init__(self, host: Host, name: str, title: str | None = None) -> None:
        super().__init__(host.loop, name)
        self.host, self.config, self._title = host, host.job.config, title or name
        self.heartbeat = host.board.heartbeat(name)
        self.heartbeat.enter(Phase.STARTING)
        self.profile = Profile()
        self._idle_since: float | None = None

    @contextlib.contextmanager
    def working(self, label: str, compiling: bool = False) -> Iterator[None]:
        if self._idle_since is not None:
            self.profile.add(self.waiting_label, time.perf_counter() - self._idle_since)
        phase = Phase.COMPILING if compiling else Phase.WORKING
        self.host.threads.on_task_done = self.heartbeat.beat
        with self.heartbeat.during(phase), self.profile.time(label):
            yield
        self._idle_since = time.perf_counter()

    @property
    def seconds_waited(self) -> float:
        """Between jobs, up to the start of the latest."""
        return self.profile.parts.get(self.waiting_label, Profile()).seconds

    def on_tick(self) -> None:
        """Called many times a second while the loop is free."""

    def stop(self) -> None:
        log.info("Stopping %s...", self.object_id)
        log.info("%s", self.profile.tree(self._title))
        self.host.channel.send(Stopped(self.object_id))
