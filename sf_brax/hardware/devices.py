"""This module picks between the CPU and a GPU, without the seconds that importing torch takes."""

import importlib.util
import logging
import os
import runpy
from pathlib import Path

from sf_brax.errors import UsageError
from sf_brax.hardware.cuda import CudaError, Driver, Mode, NoGpu

log = logging.getLogger(__name__)
_FIRST_RELEASE = {13: 580}  # of the driver, for a major version of CUDA
_OLDEST_FOR_CUDA_13 = (7, 5)  # compute capability
_OTHER_TORCH = "install a torch that is built for CUDA 12 (see pytorch.org/get-started)"


def torch_cuda() -> int | None:
    """Return the major version of CUDA that the installed torch is built for."""
    spec = importlib.util.find_spec("torch")
    if not (spec and spec.origin):
        return None
    version = runpy.run_path(str(Path(spec.origin).with_name("version.py")))["cuda"]
    return int(version.partition(".")[0]) if version else None


def jax_advice() -> str:
    """Say how to give JAX the GPU. Its build for another CUDA would overwrite torch's NCCL."""
    return f"pip install 'jax[cuda{torch_cuda() or 13}]'"


def gpu_count() -> int:
    """Count the GPUs that torch can use. Raise `CudaError` with the reason if there is none."""
    try:
        driver = Driver()
        count = driver.device_count()
    except CudaError as error:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        if visible is None:
            raise
        raise type(error)(f"{error}, with CUDA_VISIBLE_DEVICES={visible!r}") from None
    if (needed := torch_cuda()) is None:
        raise CudaError("this build of torch has no CUDA support: install one that has")
    major, minor = driver.version
    if major < needed:  # within a major version, any driver serves
        release = f" to release {_FIRST_RELEASE[needed]}" if needed in _FIRST_RELEASE else ""
        raise CudaError(
            f"the NVIDIA driver supports CUDA {major}.{minor}, and this torch is built for CUDA "
            f"{needed}: update the driver{release}, or {_OTHER_TORCH}"
        )
    return count


def _check_card(index: int) -> None:
    card = Driver().card(index)
    if card.mode is Mode.PROHIBITED:
        raise CudaError(f"GPU {index} is in the compute mode 'prohibited' (see nvidia-smi)")
    if card.capability < _OLDEST_FOR_CUDA_13 and (torch_cuda() or 0) >= 13:
        raise CudaError(
            f"GPU {index} has compute capability {card.capability[0]}.{card.capability[1]}, and "
            f"this torch's CUDA needs 7.5: {_OTHER_TORCH}"
        )


def has_gpu() -> bool:
    """Return what `use_gpu("auto")` will find, without its warnings."""
    try:
        gpu_count()
        _check_card(0)
    except CudaError:
        return False
    return True


def nth_gpu(number: int) -> str:
    """Return the visible GPUs in turn, each as `CUDA_VISIBLE_DEVICES` would name it alone."""
    index, visible = number % gpu_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[index].strip() if visible else str(index)


def use_gpu(
    device: str, indices: tuple[int, ...] = (0,), named_by: str = "--actor_worker_gpus"
) -> bool:
    """Return whether `--device` means a GPU here. `indices` are those that would be used."""
    if device == "cpu":
        return False
    try:
        count = gpu_count()
        if max(indices) >= count:
            raise UsageError(
                f"{named_by} names GPU {max(indices)}, but only {count} can be seen. The "
                "numbers count from 0 within CUDA_VISIBLE_DEVICES."
            )
        for index in indices:
            _check_card(index)
    except CudaError as error:
        if device == "auto":
            if not isinstance(error, NoGpu):
                log.warning("Using the CPU, since %s.", error)
            return False
        raise UsageError(f"--device=gpu, but {error}. --device=cpu runs without a GPU.") from None
    return True
