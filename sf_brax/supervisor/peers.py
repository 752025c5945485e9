"""The other ranks, as one supervisor sees them. They start, restart and end together."""

import contextlib
import dataclasses
import json
import logging
import os
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from sf_brax.config.rank import Rank, find_rank
from sf_brax.config.settings import OPTIONS, Config
from sf_brax.errors import UsageError
from sf_brax.processes.signals import StopRequest
from sf_brax.runs import task_files
from sf_brax.supervisor.ending import Ending, ExitCode
from sf_brax.workers.job import RankGroup, Start
from sf_brax.workers.messages import Cause, Failure

if TYPE_CHECKING:
    from sf_brax.supervisor.rendezvous import Rendezvous

log = logging.getLogger(__name__)
_SHORT_PATIENCE = 5.0  # seconds of silence that count as lost, once a connection has broken
_POLL_SECONDS = 0.02
GoOn = Callable[[], bool]


class Peers:
    """The peers of a run's only rank, which has none."""

    rank: Rank | None = None

    @property
    def is_first(self) -> bool:
        return self.rank is None or self.rank.index == 0

    def offer_config(self, config: Config) -> None:
        """Share rank 0's settings, which hold for all: it alone reads the disk and draws a seed."""

    def meet(self, start: Start, go_on: GoOn) -> Start | None:
        """Wait until all can start a generation. Return rank 0's start, unless called off."""
        return start

    def group(self) -> RankGroup | None:
        return None

    def report(self, failure: Failure) -> None:
        """Tell the others that this rank has given up its generation."""

    def failure(self) -> Failure | None:
        """Return why another rank has given up this generation."""
        return None

    def explain(self, failure: Failure, go_on: GoOn) -> Failure:
        """Return the cause of a broken connection, if another rank names one soon."""
        return failure

    def announce(self, ending: Ending) -> None:
        """Tell the others how this rank ends. Only the first announcement counts."""

    def ending(self) -> Ending | None:
        """Return why another rank ends the run. Its stop signal becomes this rank's too."""
        return None


class RankPeers(Peers):
    def __init__(self, rank: Rank, rendezvous: "Rendezvous", stop: StopRequest) -> None:
        self.rank: Rank = rank
        self._rendezvous, self._stop = rendezvous, stop
        self._generation = -1
        self._patience = self._usual_patience = OPTIONS["heartbeat_reporting_interval"].default

    def _take(self, config: Config) -> Config:
        interval = config.report.heartbeat_reporting_interval
        self._patience = self._usual_patience = max(interval, _SHORT_PATIENCE)
        return config

    def offer_config(self, config: Config) -> None:
        if config.population.num_policies > 1:
            raise UsageError(
                f"A population trains on one machine, but this is one of {self.rank.count} ranks. "
                "Start one task, or pass --num_policies=1."
            )
        self._rendezvous.put("task", task_files.to_bytes(config.env.task))
        self._rendezvous.put("config", json.dumps(self._take(config).to_json_values()).encode())
        log.info("Training on %d ranks", self.rank.count)

    def await_config(self) -> Config | Ending:
        while (data := self._rendezvous.take("config")) is None:
            ending = self.ending()
            if self._stop.signal or ending:
                return ending or Ending(128 + (self._stop.signal or 0))
            time.sleep(_POLL_SECONDS)
        values = json.loads(data)
        if values.keys() != OPTIONS.keys():
            raise UsageError("Rank 0 runs another version of sf_brax. Install the same on all.")
        config = Config.from_values({k: OPTIONS[k].parse(v) for k, v in values.items()})
        return self._take(
            config.with_task(task_files.from_bytes(self._rendezvous.take("task") or b""))
        )

    def meet(self, start: Start, go_on: GoOn) -> Start | None:
        self._generation += 1
        if self.is_first:
            header = dataclasses.asdict(start) | {"checkpoint": None}
            self._rendezvous.put(
                "start", json.dumps(header).encode() + b"\n" + (start.checkpoint or b"")
            )
        self._rendezvous.post(ready=self._generation)
        while go_on():
            if all(other.ready >= self._generation for other in self._rendezvous.others().values()):
                if self.is_first:
                    return start
                if data := self._rendezvous.take("start"):
                    line, _, checkpoint = data.partition(b"\n")
                    return Start(**json.loads(line) | {"checkpoint": checkpoint or None})
            time.sleep(_POLL_SECONDS)
        return None

    def group(self) -> RankGroup:
        return RankGroup(self.rank, f"{self._rendezvous.session}/generation{self._generation}")

    def report(self, failure: Failure) -> None:
        self._rendezvous.post(failed=self._generation, cause=failure.text)

    def failure(self) -> Failure | None:
        for index, other in self._rendezvous.others().items():
            if other.failed == self._generation:
                return Failure(Cause.CRASH, f"On rank {index}: {other.cause}")
        return None

    def explain(self, failure: Failure, go_on: GoOn) -> Failure:
        self._patience, deadline = _SHORT_PATIENCE, time.monotonic() + _SHORT_PATIENCE + 1
        while go_on() and not self.failure() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        self._patience = self._usual_patience
        return self.failure() or Failure(Cause.CRASH, f"The ranks lost touch: {failure.text}")

    def announce(self, ending: Ending) -> None:
        if self._rendezvous.own.code is None:
            self._rendezvous.post(code=int(ending.code), cause=ending.text)

    def ending(self) -> Ending | None:
        others = self._rendezvous.others()
        for index, other in others.items():
            if other.code is None or (other.code == ExitCode.FINISHED and index > 0):
                continue  # the last update ends on all ranks, but rank 0 has still to save it
            if other.code > 128:
                self._stop.signal = self._stop.signal or signal.Signals(other.code - 128)
            passed_on = other.cause.startswith(("On rank ", "Lost "))
            return Ending(
                other.code, other.cause if passed_on else f"On rank {index}: {other.cause}"
            )
        lost = self._rendezvous.lost(self._patience)
        return (
            Ending(ExitCode.FAILED, f"Lost {lost}. Start the job again to resume.")
            if lost
            else None
        )

    def leave(self) -> None:
        """Wait a moment until the others have heard, since the store may end with this process."""
        self.announce(Ending(ExitCode.FAILED, "It ended unexpectedly."))
        self._rendezvous.close(linger=_SHORT_PATIENCE if self.rank.hosts_store else 0)


@contextlib.contextmanager
def joined(typed: Mapping[str, Any], stop: StopRequest) -> Iterator[Peers]:
    """Under torchrun or srun, wait for the other tasks. A stop signal calls that off."""
    rank = find_rank(os.environ) if typed.get("distributed", True) else None
    if rank is None:
        yield Peers()
        return
    from sf_brax.supervisor.rendezvous import join  # imports torch

    place = "/".join(str(typed.get(name, "")) for name in ("train_dir", "experiment", "env"))
    rendezvous = join(rank, place, lambda: not stop.signal)
    if rendezvous is None:
        yield Peers()
        return
    peers = RankPeers(rank, rendezvous, stop)
    places = {place, *(other.place for other in rendezvous.others().values())}
    if rank.by_srun and len(places) == rank.count:
        peers.announce(Ending(ExitCode.FINISHED))
        peers.leave()
        log.info("Each task names its own experiment, so each trains alone.")
        yield Peers()
        return
    try:
        yield peers
    except UsageError as error:
        peers.announce(Ending(ExitCode.BAD_INPUT, str(error)))
        raise
    finally:
        peers.leave()
