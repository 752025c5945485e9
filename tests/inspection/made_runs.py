"""Writes run folders with chosen curves, through TensorBoard's own record writer."""

import json
import zipfile

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

STEPS = np.arange(1, 101) * 1000


def write_events(path, events):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        writer = RecordWriter(file)
        for event in events:
            writer.write(event.SerializeToString())
    return path


def write_curves(folder, curves, steps=STEPS, name="1", began=1.0):
    events = [Event(wall_time=began, file_version="brain.Event:2")]
    for step, *values in zip(steps, *curves.values(), strict=False):
        events.append(Event(wall_time=began, step=int(step)))
        for tag, value in zip(curves, values, strict=True):
            events[-1].summary.value.add(tag=tag, simple_value=value)
    return write_events(folder / f"events.out.tfevents.{name}", events)


def write_checkpoint(path, size=10):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", bytes(size))
    return path


def make_run(folder, curves, log="", **settings):
    """In our layout. `settings` count as typed."""
    write_curves(folder / ".summary" / "0", curves)
    places = {"experiment": folder.name, "train_dir": str(folder.parent)}
    config = {"sf_brax_version": 2, "env": "ant", **places, **settings, "cli_args": settings}
    (folder / "config.json").write_text(json.dumps(config))
    lines = [
        line if line.startswith(" ") else f"[2026-01-01 00:00:00,000][00042] {line}"
        for line in log.splitlines()
    ]
    (folder / "sf_log.txt").write_text("\n".join(lines))
    return folder


def rising(top=1000.0, seed=0, noise=10.0):
    return np.linspace(0, top, len(STEPS)) + np.random.default_rng(seed).normal(
        0, noise, len(STEPS)
    )
