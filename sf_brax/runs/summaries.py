"""TensorBoard event files whose steps never run backwards, across restarts and resumes."""

import io
import logging
import os
import socket
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from sf_brax.runs import wire
from sf_brax.runs.event_records import STEP, RecordFile
from sf_brax.runs.folders import RunFolder, make_inside

log = logging.getLogger(__name__)
_MAX_UNWRITTEN_BYTES = 16 << 20


def last_step(path: Path) -> int:
    """Return the step of a file's last sound record that has one, or -1."""
    last = -1
    for data, records in RecordFile(path).blocks():
        (steps,) = wire.fields(data, records, STEP)
        last = int(wire.varints(data, steps.start[-1:])[0][0]) if len(steps) else last
    return last


class SummaryWriter:
    """A run that goes back to an earlier checkpoint is silent until it has caught up."""

    def __init__(self, run: RunFolder, policy: int = 0) -> None:
        folder = Path(run, ".summary", str(policy))
        self._floor = self._highest = max(map(last_step, folder.glob("*tfevents*")), default=-1)
        name = f"events.out.tfevents.{time.time():.0f}.{socket.gethostname()}.{os.getpid()}"
        self._run, self._path, self._size = run, folder / name, 0
        self._unwritten = io.BytesIO()
        self._records = RecordWriter(self._unwritten)
        self._records.write(
            Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString()
        )
        self._header, self._warned = self._unwritten.getvalue(), False

    def rewind(self) -> None:
        self._floor = self._highest

    def add(self, step: int, scalars: Mapping[str, float]) -> bool:
        """Write the scalars if the step is new enough, and return whether it was."""
        if step <= self._floor or self._unwritten.tell() > _MAX_UNWRITTEN_BYTES:
            return False
        self._highest = step
        event = Event(wall_time=time.time(), step=step)
        for tag, value in scalars.items():
            event.summary.value.add(tag=tag, simple_value=value)
        self._records.write(event.SerializeToString())
        return True

    def flush(self) -> None:
        """Write what has gathered. After a failure, the next flush overwrites the torn record."""
        try:
            run = Path(self._run)
            self._path = run.joinpath(*self._path.parts[-3:])
            make_inside(run, self._path.parent)
            self._path.touch()
            with self._path.open("r+b") as file:
                if file.seek(0, os.SEEK_END) < self._size:  # it was deleted, and starts anew
                    file.seek(0)
                    self._size = file.write(self._header)
                file.seek(self._size)
                file.write(self._unwritten.getvalue())
        except OSError as error:
            if not self._warned:
                log.warning("Cannot write %s: %s. Trying again later.", self._path, error.strerror)
            self._warned = True
            return
        self._size, self._warned = self._size + self._unwritten.tell(), False
        self._unwritten.seek(0)
        self._unwritten.truncate()
