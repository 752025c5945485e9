"""The facts about this machine that need neither torch nor JAX."""

import importlib.metadata
import os
import platform
import resource
import shutil
import tempfile
from collections.abc import Callable

from sf_brax.errors import Failed
from sf_brax.hardware import system
from sf_brax.hardware.cuda import CudaError, Driver, NoGpu
from sf_brax.hardware.devices import gpu_count, torch_cuda
from sf_brax.hardware.limits import usable_cores, usable_memory
from sf_brax.kernel.cache import cache_folder
from sf_brax.kernel.target import host_cpu

_NEEDED = ("torch", "jax", "jaxlib", "brax", "mujoco", "mujoco-mjx", "llvmlite", "numpy")
_OPTIONAL = ("sf_brax", "playground", "onnx", "onnxruntime", "viser")
_FEATURES = ("avx2", "fma", "avx512f", "avx512bf16", "amx-bf16", "neon")
_LEAST_MEMORY, _LEAST_ROOM = 1e9, 2e8


def _system() -> str:
    calls = "Linux's own calls" if system.IS_LINUX else "portable calls"
    return f"{platform.platform()}, Python {platform.python_version()}, {calls}"


def _versions() -> str:
    found: dict[str, str] = {}
    for name in (*_OPTIONAL[:1], *_NEEDED, *_OPTIONAL[1:]):
        for distribution in importlib.metadata.distributions(name=name):
            found.setdefault(name, distribution.version)
    text = ", ".join(f"{name} {version}" for name, version in found.items())
    if missing := [name for name in _NEEDED if name not in found]:
        raise Failed(f"{', '.join(missing)} not installed: install sf_brax again. There are {text}")
    return text


def _cpu() -> str:
    target = host_cpu()
    features = [name for name in _FEATURES if target.has(name)]
    return f"{target.cpu}: {target.describe()}; {' '.join(features)}"


def _cores() -> str:
    allowed = f"{len(system.allowed_cores())} allowed, of which {system.fast_cores()} fast"
    return f"{usable_cores()} used; {os.cpu_count()} in all, {allowed}"


def _memory() -> str:
    free, files = usable_memory(), resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if free < _LEAST_MEMORY:
        raise Failed(f"{free / 1e9:.1f} GB is available, and a run needs about 1 GB")
    return f"{free / 1e9:.1f} GB available; {files:,} open files"


def _gpu() -> str:
    built = f"torch is built for {f'CUDA {torch_cuda()}' if torch_cuda() else 'the CPU'}"
    try:
        count, driver = gpu_count(), Driver()
    except NoGpu as cause:
        return f"none, since {cause}; {built}"
    except CudaError as cause:
        raise Failed(f"{cause}. --device=cpu runs without it") from None
    cards = [driver.card(index) for index in range(count)]
    kinds = ", ".join(
        f"sm_{x.capability[0]}{x.capability[1]} ({x.mode.name.lower()})" for x in cards
    )
    return f"{kinds}; the driver has CUDA {'.'.join(map(str, driver.version))}; {built}"


def _cache() -> str:
    folder, fix = cache_folder(), "Set SF_BRAX_CACHE to another folder"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        sizes = [path.stat().st_size for path in folder.glob("*.npz")]
    except OSError as error:
        raise Failed(f"{folder} cannot be written: {error.strerror}. {fix}") from None
    if (room := shutil.disk_usage(folder).free) < _LEAST_ROOM:
        raise Failed(f"{folder} has only {room / 1e6:.0f} MB free. {fix}")
    return f"{folder}: {len(sizes)} kernels, {sum(sizes) / 1e6:.0f} MB; {room / 1e9:.0f} GB free"


FACTS: dict[str, Callable[[], str]] = {
    "System": _system,
    "Versions": _versions,
    "CPU": _cpu,
    "Cores": _cores,
    "Memory": _memory,
    "GPU": _gpu,
    "Cache": _cache,
}
