"""The event reader, against TensorBoard's own, on the files of real writers and on broken ones."""

import importlib

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary import Writer
from tensorboard.util.tensor_util import make_ndarray, make_tensor_proto

from sf_brax.runs import event_records as records
from sf_brax.runs import wire
from sf_brax.runs.summaries import SummaryWriter
from sf_brax.tools.inspection.events import read_events
from tests.inspection.made_runs import write_curves, write_events

VALUES = [0.0, -1.5, np.nan, np.inf, 3e38, 1e-40, 7.25]
STEPS = [-3, 0, 127, 128, 2**31, 2**40, 2**63 - 1]
TAGS = ["a", "Perf/collection time", "récompense/" + "x" * 300]


def ours(folder):
    events = read_events(folder.glob("*tfevents*"))
    return {tag: (s.steps.tolist(), s.values.tolist()) for tag, s in events.series.items()}


def tensorboards(folder):
    reader = EventAccumulator(str(folder), size_guidance={"tensors": 0})
    reader.Reload()
    points = {tag: reader.Tensors(tag) for tag in reader.PluginTagToContent("scalars")}
    return {
        tag: ([p.step for p in own], [make_ndarray(p.tensor_proto).item() for p in own])
        for tag, own in points.items()
    }


@pytest.mark.parametrize("module", ["torch.utils.tensorboard", "tensorboardX"])
def test_it_reads_what_tensorboard_reads_among_other_summaries(module, tmp_path):
    pytest.importorskip(module)
    with importlib.import_module(module).SummaryWriter(str(tmp_path)) as writer:
        for step, value in zip(STEPS, VALUES, strict=True):
            for tag in TAGS:
                writer.add_scalar(tag, value, step)
            writer.add_text("note", "1", step)
            writer.add_histogram("weights", np.arange(9.0), step)
            writer.add_image("picture", np.zeros((3, 4, 4)), step)
            if module.startswith("torch"):
                writer.add_scalar("single", value, step, new_style=True)
                writer.add_scalar("double", value, step, new_style=True, double_precision=True)
    assert len(ours(tmp_path)) >= len(TAGS)
    np.testing.assert_equal(ours(tmp_path), tensorboards(tmp_path))


def test_it_reads_our_writer_and_tensorboards(tmp_path):
    own, theirs = SummaryWriter(tmp_path), Writer(str(tmp_path / "theirs"))
    for step, value in zip(STEPS[1:], VALUES, strict=False):
        own.add(step, dict.fromkeys(TAGS, value))
        theirs.add_scalar("tensor", value, step)
    own.flush()
    theirs.close()
    for folder in (tmp_path / ".summary" / "0", tmp_path / "theirs"):
        np.testing.assert_equal(ours(folder), tensorboards(folder))


def test_tensors_of_one_number_are_scalars_and_no_others(tmp_path):
    kinds = ["float16", "float32", "float64", "int32", "int64", "uint8", "bool"]
    tensors = {kind: make_tensor_proto(np.ones((), kind)) for kind in kinds}
    for kind in ("float32", "float64", "int64"):
        raw = tensors[f"raw {kind}"] = make_tensor_proto(np.zeros(2, kind))
        raw.tensor_shape.Clear()
        raw.tensor_content = np.ones((), kind).tobytes()
    others = {kind + " pair": make_tensor_proto(np.ones(2, kind)) for kind in kinds}
    event = Event(step=5)
    for tag, tensor in {**tensors, **others, "text": make_tensor_proto("1")}.items():
        event.summary.value.add(tag=tag, tensor=tensor)
    write_events(tmp_path / "events.out.tfevents.1", [event])
    assert ours(tmp_path) == dict.fromkeys(tensors, ([5], [1.0]))


@pytest.mark.parametrize("block", [7, 1 << 20])
def test_a_file_cut_at_any_byte_gives_its_whole_records(block, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "_BLOCK_BYTES", block)
    path = write_curves(tmp_path, {"a": [1, 2, 3]})
    data, counts = path.read_bytes(), []
    for size in range(len(data) + 1):
        path.write_bytes(data[:size])
        events = read_events([path])
        values = events.series["a"].values.tolist() if events.series else []
        assert values == [1, 2, 3][: len(values)] and not events.damage
        counts.append(len(values))
    assert counts == sorted(counts) and counts[-2:] == [2, 3] and set(counts) == {0, 1, 2, 3}


def test_a_flipped_bit_is_reported_and_never_read_as_a_value(tmp_path):
    path = write_curves(tmp_path, {"a": [1, 2, 3]}, steps=[1, 2, 3])
    data, random = path.read_bytes(), np.random.default_rng(0)
    for at in range(len(data)):
        path.write_bytes(data[:at] + bytes([data[at] ^ 1 << random.integers(8)]) + data[at + 1 :])
        events = read_events([path])
        assert events.damage
        assert all((s.steps == s.values).all() for s in events.series.values())


def test_zeros_after_a_crash_cost_nothing_before_them(tmp_path):
    path = write_curves(tmp_path, {"a": [1, 2, 3]})
    size = path.stat().st_size
    path.write_bytes(path.read_bytes() + bytes(4096))
    events = read_events([path])
    assert len(events.series["a"]) == 3 and f"from byte {size} on" in events.damage[0]


def test_arbitrary_bytes_never_lead_the_walk_out_of_their_message():
    data = np.random.default_rng(0).choice([0, 1, 2, 8, 10, 21, 128, 255], 40_000).astype("u1")
    starts = np.arange(0, len(data), 20)
    messages = wire.Spans(np.arange(len(starts)), starts, starts + 20)
    for found in wire.fields(data.tobytes(), messages, (1, wire.BYTES), (2, wire.FIXED32)):
        own = starts[found.owner]
        assert len(found) and ((own < found.start) & (found.end <= own + 20)).all()


def test_later_files_replace_the_steps_that_they_went_over_again(tmp_path):
    write_curves(tmp_path, {"a": [1] * 5, "b": [1] * 5}, [1, 2, 3, 4, 5], name="9", began=10)
    write_curves(tmp_path, {"a": [2, 0, 2, 2]}, [4, 9, 5, 5], name="10", began=20)
    (tmp_path / "events.out.tfevents.11").touch()
    events = read_events(tmp_path.iterdir())
    assert ours(tmp_path)["a"] == ([1, 2, 3, 4, 5, 5], [1, 1, 1, 2, 2, 2])
    assert (len(events.series["b"]), events.files, events.superseded) == (5, 2, 3)
