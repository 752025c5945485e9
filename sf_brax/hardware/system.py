"""Every call that only Linux has, each with one portable form beside it.

The portable forms use POSIX and psutil, and are what macOS runs. No other module may name `/proc`,
`/sys`, `prctl`, `memfd` or `sched_*`.
"""

import contextlib
import ctypes
import math
import multiprocessing
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from sf_brax.hardware import guard

IS_LINUX = sys.platform == "linux" and hasattr(os, "memfd_create")
PSEUDO_FILES = ("/proc/", "/sys/", "/dev/")
CORES_VARIABLE = "SF_BRAX_CORES"

_libc = ctypes.CDLL(None, use_errno=True)
_prctl: Any = IS_LINUX and _libc.prctl  # looked up now: a fork must not take the loader's lock
_SET_PDEATHSIG, _SET_NAME = 1, 15
_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_FAST = 0.7  # of the fastest core's capacity


def _words(path: str | Path) -> list[str]:
    try:
        return Path(path).read_text().split() if IS_LINUX else []
    except OSError:
        return []


# Memory and files


def nameless_file(label: str) -> int:
    """Return a descriptor of memory that ends with its last holder, however that ends.

    macOS's `shm_open` would have a name of at most 31 letters, could be sized only once, and could
    not be read or written as a file.
    """
    if IS_LINUX:
        return os.memfd_create(label)
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def reserve(descriptor: int, size: int) -> None:
    """Take the pages now: a shortage is then an error here, not a bus error later."""
    if IS_LINUX:
        os.posix_fallocate(descriptor, 0, size)
        return
    while (end := os.fstat(descriptor).st_size) < size:
        os.pwrite(descriptor, bytes(min(size - end, 1 << 20)), end)


def path_of(descriptor: int) -> Path | None:
    """Return where an open file is now."""
    if IS_LINUX:
        return Path(os.readlink(f"/proc/self/fd/{descriptor}"))
    return next((Path(x.path) for x in psutil.Process().open_files() if x.fd == descriptor), None)


def load_library(code: bytes) -> ctypes.CDLL:
    if IS_LINUX:  # where temporary folders often may not hold code
        # Never closed: the loader knows libraries by path, so the number must not be reused.
        os.write(descriptor := os.memfd_create("sf_brax_kernel"), code)
        return ctypes.CDLL(f"/proc/self/fd/{descriptor}")
    with tempfile.NamedTemporaryFile(prefix=secrets.token_hex(8)) as file:
        file.write(code)
        file.flush()
        return ctypes.CDLL(file.name)


def keep_freed_memory() -> None:
    """Stop glibc from giving an update's temporaries back, or else each page faults again."""
    if IS_LINUX and (mallopt := getattr(_libc, "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)


class Semaphore:
    """A POSIX semaphore for native code. macOS has only named ones, and no value to read."""

    def __init__(self) -> None:
        if IS_LINUX:
            self._memory = (ctypes.c_int64 * 8)()
            self.address = ctypes.addressof(self._memory)
            _libc.sem_init(self._memory, 0, 0)
            return
        # Apple's processors pass variadic arguments apart, so only the fixed ones are declared.
        create, name = _libc["sem_open"], f"/sf_brax_{secrets.token_hex(8)}".encode()
        create.argtypes, create.restype = [ctypes.c_char_p, ctypes.c_int], ctypes.c_ssize_t
        self.address = create(name, os.O_CREAT | os.O_EXCL, 0o600, 0)
        if self.address in (0, -1):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        weakref.finalize(self, _libc.sem_close, ctypes.c_void_p(self.address)).atexit = False
        _libc.sem_unlink(name)

    def post(self) -> None:
        _libc.sem_post(ctypes.c_void_p(self.address))

    def wait(self) -> None:
        while _libc.sem_wait(ctypes.c_void_p(self.address)):  # a signal interrupted it
            pass


# Limits


def _cgroups(controller: str) -> Iterator[Path]:
    """Yield this process's control groups and their ancestors, in version 1 and version 2."""
    for line in _words("/proc/self/cgroup"):
        _, controllers, name = [*line.split(":", 2), "", ""][:3]
        if not controllers or controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            yield from (Path("/sys/fs/cgroup", controllers, part) for part in (own, *own.parents))


def core_quotas() -> Iterator[int]:
    for group in _cgroups("cpu"):
        quota = _words(group / "cpu.max")
        quota = quota or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        if len(quota) == 2 and quota[0].isdigit():
            yield math.ceil(int(quota[0]) / int(quota[1]))


def memory_limits() -> Iterator[int]:
    for group in _cgroups("memory"):
        words = _words(group / "memory.max") + _words(group / "memory.limit_in_bytes")
        yield from (int(word) for word in words if word.isdigit())


def out_of_memory_kills() -> int:
    """Return how many processes the kernel has killed for lack of memory, as far as it says."""
    words = _words("/proc/vmstat")
    return int(words[words.index("oom_kill") + 1]) if "oom_kill" in words else 0


# Cores


def allowed_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if IS_LINUX else list(range(os.cpu_count() or 1))


def _apples_fast_cores() -> int:
    count, size = ctypes.c_int(), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
    if ask := getattr(_libc, "sysctlbyname", None):
        ask(b"hw.perflevel0.logicalcpu", ctypes.byref(count), ctypes.byref(size), None, None)
    return count.value


def fast_cores(devices: str = "/sys/devices") -> int:
    """Count the allowed cores that are not efficiency cores, or all if only those are allowed."""
    cores = allowed_cores()
    if not IS_LINUX:
        return _apples_fast_cores() or len(cores)
    spans = [
        span.split("-") for word in _words(f"{devices}/cpu_atom/cpus") for span in word.split(",")
    ]
    atoms = {core for span in spans for core in range(int(span[0]), int(span[-1]) + 1)}  # Intel's
    capacities = [
        int(*_words(f"{devices}/system/cpu/cpu{core}/cpu_capacity") or ["1"])  # ARM's
        for core in [core for core in cores if core not in atoms] or cores
    ]
    return sum(capacity >= _FAST * max(capacities) for capacity in capacities)


def borrow_amx() -> bool:
    """Linux lends the matrix unit only to a process that has asked."""
    return IS_LINUX and _libc.syscall(_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA) == 0


@contextlib.contextmanager
def starting_patient_threads() -> Iterator[None]:
    """Where that can be said, threads started inside do not preempt others when they wake."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            if IS_LINUX and os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


# Processes


def show_as(name: str) -> None:
    """Name this process in `ps` and `top`, which keep 15 letters."""
    if IS_LINUX:
        _prctl(_SET_NAME, name.encode())


def _guard(parent_pipe: int, child_pipe: int, child: int, number: int) -> subprocess.Popen[bytes]:
    """Start a guard process: a child that is stopped, or stuck in native code, runs no thread."""
    numbers = map(str, (parent_pipe, child_pipe, child, int(number)))
    command = [sys.executable, "-I", "-S", guard.__file__, *numbers]
    return subprocess.Popen(command, pass_fds=(parent_pipe, child_pipe))


def end_with(parent: int, number: signal.Signals = signal.SIGKILL) -> None:
    """In a child of `multiprocessing`: get this signal when its parent ends, however that happens.

    On Linux, the parent is the thread that started it.
    """
    if IS_LINUX:
        _prctl(_SET_PDEATHSIG, int(number))
    else:
        life, _held_for_life = os.pipe()
        starter = multiprocessing.parent_process()
        assert starter is not None
        process = _guard(starter.sentinel, life, os.getpid(), number)
        os.close(life)
        threading.Thread(target=process.wait, daemon=True).start()
    if os.getppid() != parent:  # it already has
        os._exit(1)


def start_tied(
    command: Sequence[str],
    environment: Mapping[str, str],
    cores: Collection[int],
    number: signal.Signals,
    **options: Any,
) -> subprocess.Popen[bytes]:
    """Start a command that gets this signal if this process ends. It keeps to `cores`, if any.

    Where a process cannot be pinned, it is told their number. `options` are for `Popen`.
    """
    parent = os.getpid()

    def confine() -> None:
        end_with(parent, number)
        if cores:
            os.sched_setaffinity(0, cores)

    if IS_LINUX:
        return subprocess.Popen(command, env=environment, preexec_fn=confine, **options)
    share = -(-len(cores) * fast_cores() // len(allowed_cores()))
    told = {CORES_VARIABLE: str(share)} if cores else {}
    (ours, held), (theirs, lent) = os.pipe(), os.pipe()
    options["pass_fds"] = [*options.get("pass_fds", ()), lent]
    child = subprocess.Popen(command, env={**environment, **told}, **options)
    watcher = _guard(ours, theirs, child.pid, number)
    for descriptor in (ours, theirs, lent):
        os.close(descriptor)

    def let_go() -> None:
        watcher.wait()
        os.close(held)

    threading.Thread(target=let_go, daemon=True).start()
    return child
