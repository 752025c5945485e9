"""Damaged checkpoints, full disks and small shared memory."""

import os
import resource
import shlex
import subprocess
import sys

import psutil
import pytest
import torch

from benchmarks.harness import as_flags, scalars
from sf_brax.errors import UsageError
from sf_brax.files import write_atomically
from sf_brax.runs import checkpoint_files
from sf_brax.runs.summaries import SummaryWriter
from tests.conftest import PLAIN


def flip_a_bit(data):
    middle = data.index(b"/data/5") + 200
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


def test_a_damaged_checkpoint_is_set_aside_and_the_one_before_is_used(train_alone, tmp_path):
    for frames in (1000, 2000):
        train_alone(train_for_env_steps=frames).succeed()
    folder = tmp_path / "walker2d/checkpoint_p0"
    older, newer = sorted(folder.iterdir())
    whole = newer.read_bytes()
    for damage in (b"", whole[:-100], bytes(len(whole)), flip_a_bit(whole)):
        newer.write_bytes(damage)
        assert checkpoint_files.newest(folder.parent).path == older

    older.write_bytes((kept := older.read_bytes())[:50])
    refused = train_alone(train_for_env_steps=3000)
    assert refused.wait() == 2
    assert "No checkpoint in" in refused.log
    assert sorted(folder.iterdir()) == [older, newer]

    older.write_bytes(kept)
    stale = [folder / "checkpoint_temp", folder / ".checkpoint_1_2.pth.0123abcd.partial"]
    for path in stale:
        path.write_bytes(b"torn")
    run = train_alone(train_for_env_steps=3000).succeed()
    assert f"{newer} is damaged: a checksum does not match" in run.log
    assert f"Loading state from checkpoint {older}" in run.log
    assert (folder / "set_aside" / newer.name).exists()
    assert not any(path.exists() for path in stale)
    steps = [step for step, _ in scalars(folder.parent)["train/lr"]]
    assert steps == sorted(set(steps))


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_checkpoint_never_runs_code(tmp_path):
    torch.save({"model": MakesAFolder(tmp_path / "made")}, tmp_path / "odd.pth")
    with pytest.raises(UsageError, match="neither a tensor nor a number"):
        checkpoint_files.load(tmp_path / "odd.pth")
    assert not (tmp_path / "made").exists()


def test_a_write_that_fails_keeps_the_old_file(tmp_path, monkeypatch):
    write_atomically(tmp_path / "file", b"old")
    monkeypatch.setattr(os, "fsync", lambda descriptor: os.write(-1, b""))
    with pytest.raises(OSError, match="descriptor"):
        write_atomically(tmp_path / "file", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_writes_that_fail_keep_the_old_checkpoints_and_are_tried_again(train, latest):
    run = train(train_for_env_steps=10**12, save_every_sec=0.2, keep_checkpoints=1)
    run.wait_for("Saving ", 2)
    supervisor = psutil.Process(run.process.pid)
    supervisor.rlimit(resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))
    run.wait_for("Cannot save to .* The earlier checkpoints are kept", 2)
    kept = latest()["env_steps"]
    supervisor.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    run.wait_for("Saving ", run.log.count("Saving ") + 3)
    supervisor.rlimit(resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))
    run.wait_for("Cannot save to", run.log.count("Cannot save to") + 1)
    run.process.terminate()
    assert run.wait() == 1
    assert "The last checkpoint could not be saved" in run.log
    assert latest()["env_steps"] > kept


def test_summaries_go_on_after_a_file_that_was_cut_in_mid_record(tmp_path):
    writer = SummaryWriter(tmp_path)
    for step in (10, 2**40, 2**41):
        writer.add(step, {"x": 1})
    writer.flush()
    (path,) = (tmp_path / ".summary/0").iterdir()
    path.with_name("events.out.tfevents.1.host").write_bytes(path.read_bytes()[:-3])
    path.unlink()
    writer = SummaryWriter(tmp_path)
    for step in (20, 2**40 + 1):
        writer.add(step, {"x": 2})
    writer.flush()
    assert scalars(tmp_path)["x"] == [(10, 1), (2**40, 1), (2**40 + 1, 2)]


def with_small_mount(folder, size, script):
    """Runs a script that alone sees a tiny file system at `folder`."""
    mount = f"mount -t tmpfs -o size={size} tmpfs {shlex.quote(str(folder))}"
    namespace = ["unshare", "--mount", "--map-root-user", "sh", "-c"]
    if subprocess.run([*namespace, mount], capture_output=True).returncode:
        pytest.skip("this machine does not allow private mounts")
    return subprocess.run([*namespace, f"{mount} && {script}"], capture_output=True, text=True)


def train_command(**flags):
    return shlex.join([sys.executable, "-m", "sf_brax.train", *as_flags(PLAIN | flags)])


def test_a_tiny_dev_shm_is_enough(tmp_path):
    script = train_command(train_dir=tmp_path, env_agents=4096, train_for_env_steps=100_000)
    result = with_small_mount("/dev/shm", "64k", script)
    assert result.returncode == 0, result.stderr


def test_a_disk_that_is_really_full_loses_no_checkpoint(tmp_path):
    first, second = (train_command(train_dir=tmp_path, train_for_env_steps=n) for n in (1000, 5000))
    fill = f"head -c 30000 /dev/zero > {tmp_path}/gap"
    fill += f"; cat /dev/zero > {tmp_path}/fill; rm {tmp_path}/gap"
    script = f"{first}; {fill}; {second}; echo $?; rm {tmp_path}/fill; {second}; echo $?"
    result = with_small_mount(tmp_path, "2m", f"cd / && {script}")
    assert result.stdout.split() == ["1", "0"], result.stderr
    assert "No space left on device. The earlier checkpoints are kept" in result.stderr
    assert result.stderr.count("self.env_steps=1152") == 2
