"""The summaries get a GPU's memory and utilisation from here."""

import ctypes

import torch

_MEGABYTE = 1e6


def allocator_scalars(device: torch.device, owner: str) -> dict[str, float]:
    if device.type != "cuda":
        return {}
    return {
        f"stats/gpu_mem_{owner}": torch.cuda.memory_allocated(device) / _MEGABYTE,
        f"stats/gpu_cache_{owner}": torch.cuda.memory_reserved(device) / _MEGABYTE,
    }


class GpuMonitor:
    """A monitor reads the whole card's figures. Utilisation comes from NVML, where it offers it."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._card = device, ctypes.c_void_p()
        if device.type != "cuda":
            return
        try:
            self._nvml = ctypes.CDLL("libnvidia-ml.so.1")
        except OSError:
            return
        uuid = f"GPU-{torch.cuda.get_device_properties(device).uuid}".encode()
        if self._nvml.nvmlInit_v2() == 0:
            self._nvml.nvmlDeviceGetHandleByUUID(uuid, ctypes.byref(self._card))

    def scalars(self) -> dict[str, float]:
        if self._device.type != "cuda":
            return {}
        free, total = torch.cuda.mem_get_info(self._device)
        values = {"stats/gpu_memory_used_mb": (total - free) / _MEGABYTE}
        percents = (ctypes.c_uint * 2)()  # of time running kernels, and of time moving memory
        if self._card and self._nvml.nvmlDeviceGetUtilizationRates(self._card, percents) == 0:
            values["stats/gpu_utilization"] = float(percents[0])
        return values | allocator_scalars(self._device, "learner")
