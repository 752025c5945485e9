"""What macOS and ARM need, as far as Linux on x86 can show it. `make test-portable` does more."""

import errno
import fcntl
import os
import re
import signal
import struct
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import pytest

import sf_brax
from sf_brax import doctor
from sf_brax.errors import UsageError
from sf_brax.files import write_atomically
from sf_brax.hardware import limits, system
from sf_brax.kernel.binary import compile_program
from sf_brax.kernel.target import Target
from tests.faults.test_supervision import FOREVER, assert_nothing_is_left
from tests.kernel.compare import as_program

WITHOUT_LINUX = {"PYTHONPATH": str(Path(__file__).with_name("site"))}
on_linux = pytest.mark.skipif(not system.IS_LINUX, reason="it reads Linux's files")


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_one_module_names_linuxs_calls():
    package = Path(sf_brax.__file__).parent
    calls = re.compile(r"/proc/|/sys/|prctl|memfd|\bsched_(?!yield)|sem_init|mallopt|fallocate")
    naming = [x for x in package.rglob("*.py") if calls.search(x.read_text())]
    assert naming == [package / "hardware/system.py"]


def test_without_them_a_run_trains_and_sigkill_leaves_nothing(train, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    shared = set(os.listdir("/dev/shm")) if Path("/dev/shm").exists() else set()
    flags = {"train_for_env_steps": FOREVER, "save_every_sec": 0.05, "num_threads": 2}
    run = train(WITHOUT_LINUX | {"TMPDIR": str(scratch)}, **flags)
    run.wait_for("Saving ", 3)
    assert any("guard.py" in " ".join(process.cmdline()) for process in run.family())
    os.kill(run.pid_of("RolloutWorker_w0"), signal.SIGSTOP)
    run.process.kill()
    assert_nothing_is_left(run)
    assert not [x for x in scratch.rglob("*") if x.is_file()]
    assert not [x for x in Path("/dev/shm").glob("*sf_brax*") if x.name not in shared]


def mach_o_symbols(code):
    """Each one's name, and whether it is defined."""
    magic, cpu, _, _, commands = struct.unpack_from("<5I", code)
    assert (magic, cpu) == (0xFEEDFACF, 0x0100000C)  # 64 bits, and ARM64
    at = 32
    for _ in range(commands):
        kind, size, table, count, names = struct.unpack_from("<5I", code, at)
        at += size
        for k in range(count if kind == 2 else 0):  # LC_SYMTAB
            offset, flags = struct.unpack_from("<IB", code, table + 16 * k)
            yield code[names + offset :].partition(b"\0")[0].decode(), bool(flags & 0x0E)


@pytest.mark.parametrize("size", [4, 48], ids=["one function", "in chunks, on a large stack"])
def test_a_kernel_for_apple_silicon_has_its_entry_and_needs_no_library(size):
    def f(x):
        return jnp.tanh(jnp.sin(jnp.outer(x, x)) @ jnp.exp(x)) / jnp.sqrt(x)

    apple = Target("arm64-apple-darwin", "apple-m1", "+neon,-sve,-sme", 4)
    symbols = dict(mach_o_symbols(compile_program(as_program(f, size), apple).code))
    assert symbols["_run"] and all(symbols.values())


@on_linux
@pytest.mark.parametrize(
    ("atoms", "capacities", "allowed", "fast"),
    [
        (None, [], range(8), 8),
        ("4-6,7", [], range(8), 4),
        ("4-7", [], [5, 6], 2),
        (None, [1024, 1024, 920, 920, 400, 400, 400, 400], range(8), 4),
    ],
)
def test_efficiency_cores_are_left_out(monkeypatch, tmp_path, atoms, capacities, allowed, fast):
    files = {f"system/cpu/cpu{k}/cpu_capacity": x for k, x in enumerate(capacities)}
    for name, value in (files | ({"cpu_atom/cpus": atoms} if atoms else {})).items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"{value}\n")
    monkeypatch.setattr(system, "allowed_cores", lambda: list(allowed))
    assert system.fast_cores(str(tmp_path)) == fast


def test_the_number_of_cores_can_be_told(monkeypatch):
    monkeypatch.setenv("SF_BRAX_CORES", "1")
    assert limits.usable_cores() == 1
    monkeypatch.setenv("SF_BRAX_CORES", "all")
    with pytest.raises(UsageError, match="SF_BRAX_CORES must be a number of cores, not 'all'"):
        limits.usable_cores()


def test_macos_few_open_files_are_raised():
    done = python(
        "from resource import *; from sf_brax.hardware.limits import allow_open_files\n"
        "setrlimit(RLIMIT_NOFILE, (256, 1000)); allow_open_files(); print(getrlimit(RLIMIT_NOFILE))"
    )
    assert done.stdout == "(1000, 1000)\n"


@pytest.mark.parametrize("answer", [0, errno.ENOTSUP, errno.EINVAL, errno.ENOTTY, errno.EIO])
def test_macos_flushes_the_drives_cache_before_a_file_takes_its_name(tmp_path, monkeypatch, answer):
    """The stand-in is fcntl(2) of macOS: command 51 has no argument, and gives 0 or an error."""
    (path := tmp_path / "checkpoint").write_bytes(b"old")
    calls = []

    def note(call, descriptor):
        stat = os.fstat(descriptor)
        what = "folder" if os.path.samestat(stat, tmp_path.stat()) else stat.st_size
        calls.append((call, what, path.read_bytes()))

    def control(descriptor, command):
        note(command, descriptor)
        if answer:
            raise OSError(answer, os.strerror(answer))
        return 0

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda descriptor: note("fsync", descriptor))
    if answer == errno.EIO:  # a failed write is no refusal, and a later fsync may hide it
        with pytest.raises(OSError, match=os.strerror(answer)):
            write_atomically(path, b"newer")
        assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"
        return
    write_atomically(path, b"newer")
    tried = [51, "fsync"] if answer else [51]
    assert calls == [(x, *state) for state in ((5, b"old"), ("folder", b"newer")) for x in tried]


def test_windows_is_pointed_to_wsl():
    done = python("import sys; sys.platform = 'win32'; import sf_brax")
    assert done.returncode == 1 and "wsl --install" in done.stderr
    assert "Traceback" not in done.stderr


def test_the_doctor_reports_each_check_and_fails_if_one_does(monkeypatch, capsys):
    monkeypatch.setenv("SF_BRAX_PRODUCTS", "blas")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert doctor.main([]) == 0
    report = capsys.readouterr().out
    assert re.search(r"ok +Kernel, cpu +walker2d, .* of Brax", report)
    assert re.search(r"ok +Gradient, cpu +with BLAS, within \de-0[5-9] of autograd", report)

    monkeypatch.setenv("SF_BRAX_PRODUCTS", "mine")
    assert doctor.main([]) == 1
    assert re.search(r"FAILED Gradient, cpu .*must be blas or own", capsys.readouterr().out)
