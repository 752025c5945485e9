"""Decides between the CPU and a GPU, without the seconds that importing torch takes."""

import importlib.util
import logging
import os
from pathlib import Path

from sf_brax.errors import UsageError
from sf_brax.hardware.cuda import CudaError, Driver, NoGpu

log = logging.getLogger(__name__)


def _torch_has_cuda() -> bool:
    spec = importlib.util.find_spec("torch")
    folder = Path(spec.origin).parent if spec and spec.origin else Path()
    return (folder / "lib" / "libtorch_cuda.so").exists()


def gpu_count() -> int:
    """How many GPUs torch can use. Raises `CudaError` with the reason if there is none."""
    try:
        count = Driver().device_count()
    except CudaError as error:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        if visible is None:
            raise
        raise type(error)(f"{error}, with CUDA_VISIBLE_DEVICES={visible!r}") from None
    if not _torch_has_cuda():
        raise CudaError("this build of torch has no CUDA support: install one that has")
    return count


def nth_gpu(number: int) -> str:
    """The visible GPUs in turn, each as `CUDA_VISIBLE_DEVICES` would name it alone."""
    index, visible = number % gpu_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[index].strip() if visible else str(index)


def use_gpu(device: str, indices: tuple[int, ...] = (0,)) -> bool:
    """Whether `--device` means a GPU here. `indices` are the ones that would be used."""
    if device == "cpu":
        return False
    try:
        count = gpu_count()
    except CudaError as error:
        if device == "auto":
            if not isinstance(error, NoGpu):
                log.warning("Using the CPU, since %s.", error)
            return False
        raise UsageError(f"--device=gpu, but {error}. --device=cpu runs without a GPU.") from None
    if max(indices) >= count:
        raise UsageError(
            f"--actor_worker_gpus names GPU {max(indices)}, but only {count} can be seen. The "
            "numbers count from 0 within CUDA_VISIBLE_DEVICES."
        )
    return True
