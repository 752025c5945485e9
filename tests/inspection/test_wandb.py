"""`--with_wandb`, with the real client kept offline, and with faults planted in it."""

import json
import struct
import sys

import pytest

from benchmarks.harness import scalars
from sf_brax.errors import UsageError
from sf_brax.settings.resolve import resolve
from sf_brax.tools.listeners import wandb_mirror
from sf_brax.tools.listeners.wandb_mirror import WandbMirror

Record = pytest.importorskip("wandb.proto.wandb_internal_pb2").Record
BLOCK, HEADER, WHOLE, LAST = 32768, 7, 1, 4  # wandb's files are LevelDB logs


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    for folder in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{folder}_DIR", str(tmp_path / "home"))


def records(path):
    data, at, pieces = path.read_bytes(), HEADER, b""
    while (at := at if -at % BLOCK >= HEADER else at + -at % BLOCK) < len(data):
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pieces += data[at + HEADER : (at := at + HEADER + length)]
        if kind in (WHOLE, LAST):
            yield Record.FromString(pieces)
            pieces = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def stored(folder):
    """For each start, oldest first, its records by kind."""
    starts = []
    for path in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        starts.append({})
        for record in records(path):
            kind = record.WhichOneof("record_type")
            starts[-1].setdefault(kind, []).append(getattr(record, kind))
    return starts


def mirror(tmp_path, **flags):
    return WandbMirror(
        resolve({"env": "ant", "train_dir": str(tmp_path), "with_wandb": True, **flags})
    )


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """Has the mirroring process run some code after it has imported wandb."""

    def planted(code):
        source = (
            f"import os, time, wandb\nfrom sf_brax.tools.listeners.wandb_client import *\n{code}"
        )
        (tmp_path / "planted.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(wandb_mirror, "_CLIENT", "planted:WandbClient")

    return planted


def test_a_resumed_run_goes_on_in_the_same_wandb_run(train_alone, tmp_path):
    flags = {
        "wandb_project": "robots",
        "wandb_tags": "a,b c",
        "experiment_summaries_interval": 0.05,
    }
    train_alone(with_wandb=True, train_for_env_steps=20_000, **flags).succeed()
    assert "wandb sync" in train_alone(train_for_env_steps=40_000).succeed().log
    run = tmp_path / "walker2d"
    unique_id, starts = (
        json.loads((run / "config.json").read_text())["wandb_unique_id"],
        stored(run),
    )
    assert len(starts) == 2
    for start in starts:
        own = start["run"][0]
        assert (own.run_id, own.project, own.run_group) == (unique_id, "robots", "walker2d")
        assert list(own.tags) == ["a", "b c"] and values(own.config.update)["env_agents"] == 48
        assert ("*", "global_step") in [(m.glob_name, m.step_metric) for m in start["metric"]]
        assert start["exit"]
    rows = [values(row.item) for start in starts for row in start["history"]]
    summaries = scalars(run)
    assert "train/lr" in summaries
    for tag, points in summaries.items():
        mirrored = [row for row in rows if tag in row]
        assert [row["global_step"] for row in mirrored] == [step for step, _ in points]
        assert [row[tag] for row in mirrored] == pytest.approx([y for _, y in points], nan_ok=True)


def test_a_client_that_cannot_log_in_keeps_the_summaries_offline(tmp_path, plant, caplog):
    plant(
        "init = wandb.init\n"
        "wandb.init = lambda mode, **rest: init(mode=mode, **rest) if mode else input('API key')"
    )
    listener = mirror(tmp_path, wandb_dir=str(tmp_path / "elsewhere"))
    listener.begin()
    listener.scalars(0, 10, {"reward": 1.0})
    listener.scalars(1, 5, {"reward": 2.0})
    listener.close(lambda: False)
    first, second = (values(row.item) for row in stored(tmp_path / "elsewhere")[0]["history"])
    assert (first["global_step"], first["reward"]) == (10, 1)
    assert (second["global_step"], second["p1/reward"]) == (5, 2)
    assert "wandb login" in caplog.text and not (tmp_path / "ant").exists()


@pytest.mark.parametrize(
    "fault, hurried, message",
    [
        (
            "WandbClient.open = lambda *args: 'here'\nWandbClient.log = os._exit",
            False,
            "turned off",
        ),
        ("os._exit(3)", False, "ended with status 3"),
        ("time.sleep(3600)", True, "Not waiting for wandb"),
    ],
)
def test_a_failing_or_hanging_client_costs_one_warning(
    fault, hurried, message, tmp_path, plant, caplog, monkeypatch
):
    monkeypatch.setattr(wandb_mirror, "_FINISH_SECONDS", 3600)
    plant(fault)
    listener = mirror(tmp_path)
    listener.begin()
    for step in range(30_000):  # more than a pipe or the queue holds
        listener.scalars(0, step, {"reward": 1.0})
    listener.close(lambda: hurried)
    (warning,) = (record for record in caplog.records if record.levelname == "WARNING")
    assert message in warning.getMessage()


@pytest.mark.parametrize(
    "name, value",
    [("project", "a/b"), ("tags", ("x" * 65,)), ("unique_id", "a;b"), ("dir", __file__)],
)
def test_what_wandb_would_refuse_is_refused_before_training(name, value, tmp_path):
    with pytest.raises(UsageError, match=f"--wandb_{name} must"):
        mirror(tmp_path, **{f"wandb_{name}": value})


def test_a_missing_wandb_is_named_with_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(UsageError, match=r"--with_wandb needs wandb.*pip install"):
        mirror(tmp_path)
