"""Recordings, and the windows that are cut from them."""

import dataclasses
import itertools
import json
import signal
import zlib

import numpy as np
import pytest

import sf_brax
from benchmarks.stock_play import NumpyPolicy
from sf_brax.world_model import dataset, loader
from sf_brax.world_model.dataset import Dataset
from sf_brax.world_model.manifest import Shard
from tests.world_model.conftest import RECORDING


def shards(folder):
    listed = json.loads((folder / "manifest.json").read_text())["shards"]
    return [(shard, np.load(folder / shard["file"], mmap_mode="r")) for shard in listed]


def files(folder):
    return {p.name: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != ".lock"}


def test_a_recording_holds_whole_episodes_of_every_checkpoint(data, tmp_path):
    names = [path.name for path in sorted(tmp_path.glob("walker2d/checkpoint_p0/*.pth"))]
    assert len(names) == 3
    assert [*dict.fromkeys(shard["checkpoint"] for shard, _ in shards(data))] == names
    best, episodes = NumpyPolicy(tmp_path / "walker2d"), {"train": [], "test": []}
    for shard, rows in shards(data):
        episodes[shard["split"]] += np.split(rows, np.flatnonzero(rows["step"] == 0)[1:])
        action, value = best(rows["obs"])
        np.testing.assert_allclose(rows["best_action"], action, atol=1e-4)
        np.testing.assert_allclose(rows["best_value"], value, rtol=1e-3, atol=1e-2)
    every = episodes["train"] + episodes["test"]
    assert 6000 <= sum(map(len, every)) < 6000 + 3 * 180
    assert len(episodes["test"]) / len(every) == pytest.approx(0.1, abs=0.05)
    assert len({episode["obs"][0].tobytes() for episode in every}) == len(every)
    for episode in every:
        assert (
            episode["step"].tolist()
            == episode["steps_left"][::-1].tolist()
            == [*range(len(episode))]
        )
        ended = episode["terminated"] | episode["truncated"]
        assert ended.nonzero()[0].tolist() == [len(episode) - 1]
        assert set(episode["success"]) == {len(episode) == 180 and not episode["terminated"][-1]}
    assert {episode["success"][0] for episode in every} == {True, False}

    env = sf_brax.make_env("walker2d", 1, "positional", device="cpu")
    first = episodes["train"][0]
    assert np.array_equal(env.reset(seed=0)[0][0], first["obs"][0])
    for row, following in itertools.pairwise(first):
        obs, reward, *_ = env.step(row["action"][None])
        assert (reward[0], obs[0].tolist()) == (row["reward"], following["obs"].tolist())


def test_a_killed_or_damaged_recording_goes_on_to_the_same_bytes(data, command, call, tmp_path):
    flags = RECORDING | {"steps": 60_000, "train_dir": tmp_path}
    call("record", **flags, output=tmp_path / "whole")
    run = command("sf_brax.world_model record", flags | {"output": tmp_path / "cut"})
    run.wait_for("Recorded ")
    run.process.send_signal(signal.SIGKILL)
    run.wait()
    kept = {shard["file"] for shard, _ in shards(tmp_path / "cut")}
    written = {name: (tmp_path / "cut" / name).stat().st_mtime_ns for name in kept}
    (tmp_path / "walker2d").rename(tmp_path / "gone")
    call("record", **flags, output=tmp_path / "cut")
    assert files(tmp_path / "cut") == files(tmp_path / "whole")
    assert written == {name: (tmp_path / "cut" / name).stat().st_mtime_ns for name in kept}

    (tmp_path / "cut" / "000001_test.npy").write_bytes(b"")
    _, log = call("record", **flags, output=tmp_path / "cut")
    assert "000001_test.npy is damaged" in log
    assert files(tmp_path / "cut") == files(tmp_path / "whole")


def numbered(data, random):
    """Replaces the shards by ones in which each observation is its own episode and step."""
    manifest, made, lengths = Dataset.open(data).manifest, [], []
    for number in range(3):
        own = random.integers(1, 30, 12)
        rows = np.zeros(own.sum(), manifest.row_type)
        rows["step"] = np.concatenate([np.arange(length) for length in own])
        rows["steps_left"] = np.repeat(own, own) - 1 - rows["step"]
        rows["obs"][:, 0] = np.repeat(len(lengths) + np.arange(12), own)
        rows["obs"][:, 1] = rows["reward"] = rows["step"]
        np.save(data / f"{number}.npy", rows)
        made.append(Shard(f"{number}.npy", "train", len(rows), 12, 0, zlib.crc32(rows), 0, ""))
        lengths += own.tolist()
    return Dataset(data, dataclasses.replace(manifest, shards=made)), lengths


@pytest.mark.parametrize("seed", range(8))
def test_an_epoch_has_each_window_once_and_can_be_joined_anywhere(data, monkeypatch, seed):
    random = np.random.default_rng(seed)
    history, horizon, size = (int(x) for x in random.integers(1, (7, 9, 90)))
    monkeypatch.setattr(dataset, "BLOCK_ROWS", 16)
    monkeypatch.setattr(loader, "BUFFER_BLOCKS", 5)
    recording, lengths = numbered(data, random)
    split = dataset.Split(recording, "train", history, horizon)
    steps = loader.steps_per_epoch(split, size)
    batches = list(itertools.islice(loader.batches(split, size, seed, 0), 2 * steps))
    assert {len(batch.obs) for batch in batches[: steps - 1]} <= {size}
    wanted = [
        [[episode, max(start + k, 0)] for k in range(1 - history, horizon + 1)]
        for episode, length in enumerate(lengths)
        for start in range(length - horizon)
    ]
    first, second = (
        np.concatenate([batch.obs[..., :2] for batch in epoch]).tolist()
        for epoch in (batches[:steps], batches[steps:])
    )
    assert sorted(first) == sorted(second) == wanted
    assert wanted != first != second
    assert all(np.array_equal(x.reward, x.obs[:, history - 1 :, 1]) for x in batches)
    for step in random.integers(2 * steps - 1, size=6):
        joined = loader.batches(split, size, seed, int(step))
        assert all(np.array_equal(next(joined).obs, x.obs) for x in batches[step : step + 2])


def test_a_loaders_error_reaches_the_learner():
    def broken():
        yield "batch"
        raise OSError("planted")

    with loader.prefetched(broken()) as batches:
        assert next(batches) == "batch"
        with pytest.raises(OSError, match="planted"):
            next(batches)
