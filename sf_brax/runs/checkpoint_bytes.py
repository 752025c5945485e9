"""A checkpoint's tensors become its file's bytes, and back. Only this module here needs torch."""

import io
import pickle
from typing import Any

import numpy as np
import torch
from torch import Tensor

Checkpoint = dict[str, Any]


def on_host(value: Any) -> Any:
    """Copy nested containers, so that their tensors are compact, on the CPU, and no longer live."""
    if isinstance(value, Tensor):
        return value.to("cpu", copy=True, memory_format=torch.contiguous_format)
    if isinstance(value, dict):
        return {key: on_host(item) for key, item in value.items()}
    return [on_host(item) for item in value] if isinstance(value, list) else value


def is_finite(value: Any) -> bool:
    if isinstance(value, Tensor):
        return not value.is_floating_point() or bool(value.isfinite().all())
    if isinstance(value, dict | list):
        return all(map(is_finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or bool(np.isfinite(value))


def to_bytes(checkpoint: Checkpoint) -> bytes:
    torch.save(checkpoint, file := io.BytesIO())
    return file.getvalue()


def numpy_scalars() -> list[Any]:
    """Return the globals that load the NumPy scalar in which Sample Factory stores its best."""
    scalar = np.float32(0).__reduce__()[0]  # its maker has had two names
    makers = [(scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
    return [*makers, np.dtype, type(np.dtype(np.float32)), type(np.dtype(np.float64))]


def from_bytes(data: bytes) -> Checkpoint:
    """Load a checkpoint, without ever running code from the file."""
    try:
        return dict(torch.load(io.BytesIO(data), map_location="cpu", weights_only=True))
    except pickle.UnpicklingError:
        pass
    with torch.serialization.safe_globals(numpy_scalars()):
        return dict(torch.load(io.BytesIO(data), map_location="cpu", weights_only=True))
