"""How long `inspect_run --all-tags` takes on a million points, start-up included.

Also how long the events of an hour's run take to read, with our reader and with TensorBoard's.
"""

import itertools
import json
import resource
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import google_crc32c
import numpy as np
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.types_pb2 import DT_FLOAT

from benchmarks.harness import hardware, table
from sf_brax.tools.inspection.events import read_events

POINTS, TAGS, REPEATS, LIMIT_SECONDS = 1_000_000, 50, 3, 3.0
LAYOUTS = {
    "One tag per event (torch, tensorboardX)": (1, False),
    "Fifty tags per event (sf_brax)": (TAGS, False),
    "One tensor per event (TensorFlow)": (1, True),
}


def framed(data: bytes) -> bytes:
    """TensorBoard's own writer takes a minute over a million checksums."""

    def checked(part: bytes) -> bytes:
        crc = google_crc32c.value(part)
        return part + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    return checked(struct.pack("<Q", len(data))) + checked(data)


def events(per_event: int, as_tensors: bool) -> Iterator[Event]:
    tags = ["reward/reward", *(f"train/some_quantity_{i}" for i in range(1, TAGS))]
    rows = np.random.default_rng(0).normal(size=(POINTS // TAGS, TAGS)).tolist()
    for step, row in enumerate(rows):
        for first in range(0, TAGS, per_event):
            event = Event(wall_time=1.7e9 + step, step=step * 65536)
            for index in range(first, first + per_event):
                value = event.summary.value.add(tag=tags[index])
                if as_tensors:
                    value.metadata.plugin_data.plugin_name = "scalars"
                    value.tensor.dtype = DT_FLOAT
                    value.tensor.tensor_shape.SetInParent()
                    value.tensor.tensor_content = struct.pack("<f", row[index])
                else:
                    value.simple_value = row[index]
            yield event


def measure(per_event: int, as_tensors: bool) -> tuple[float, list[float]]:
    """The file's megabytes, and the seconds of each repeat."""
    with tempfile.TemporaryDirectory() as run:
        path, seconds = Path(run, "events.out.tfevents.0"), []
        with path.open("wb") as file:
            file.writelines(framed(e.SerializeToString()) for e in events(per_event, as_tensors))
        command = [sys.executable, "-m", "sf_brax.inspect_run", "--run", run, "--all-tags"]
        for _ in range(REPEATS):
            started = time.perf_counter()
            output = subprocess.run([*command, "--json"], capture_output=True, check=True).stdout
            seconds.append(time.perf_counter() - started)
            assert sum(tag["n"] for tag in json.loads(output)["tags"].values()) == POINTS
        return path.stat().st_size / 1e6, seconds


def both_readers() -> str:
    with tempfile.TemporaryDirectory() as run:
        path, an_hour = (
            Path(run, "events.out.tfevents.0"),
            itertools.islice(events(TAGS, False), 1200),
        )
        path.write_bytes(b"".join(framed(event.SerializeToString()) for event in an_hour))
        started = time.perf_counter()
        ours = sum(map(len, read_events([path]).series.values()))
        middle = time.perf_counter()
        loaded = LegacyEventFileLoader(str(path)).Load()
        theirs = [(x.tag, x.simple_value) for event in loaded for x in event.summary.value]
        seconds = middle - started, time.perf_counter() - middle
    assert ours == len(theirs)
    return f"{ours:,} points: {seconds[0]:.3f} s, and {seconds[1]:.3f} s in TensorBoard"


if __name__ == "__main__":
    results = {name: measure(*layout) for name, layout in LAYOUTS.items()}
    rows = [
        [name, f"{size:.0f}", f"{np.median(seconds):.2f}", f"{max(seconds):.2f}"]
        for name, (size, seconds) in results.items()
    ]
    print(hardware(), table(["Layout", "MB", "Median, s", "Slowest, s"], rows), sep="\n")
    print(both_readers())
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3:.0f} MB")
    sys.exit(any(np.median(seconds) > LIMIT_SECONDS for _, seconds in results.values()))
