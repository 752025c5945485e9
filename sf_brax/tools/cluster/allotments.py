"""An allotment is one run's share of the machine's cores and GPUs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from sf_brax.errors import UsageError
from sf_brax.hardware.cuda import CudaError
from sf_brax.hardware.devices import gpu_count, use_gpu
from sf_brax.hardware.limits import usable_cores
from sf_brax.hardware.system import allowed_cores
from sf_brax.tools.cluster.settings import LaunchRequest, MachineSettings
from sf_brax.tools.cluster.trainers import Checked

_DEFAULT_PARALLEL = 4


@dataclass(frozen=True)
class Allotment:
    cores: tuple[int, ...]
    gpus: str | None  # for CUDA_VISIBLE_DEVICES, unless that stays as it is


def share_cores(cores: Sequence[int], count: int) -> list[tuple[int, ...]]:
    """Neighbouring cores stay together. Shares overlap only if there are more than cores."""
    starts = [share * len(cores) // count for share in range(count + 1)]
    return [tuple(cores[starts[k] : max(starts[k + 1], starts[k] + 1)]) for k in range(count)]


def _gpus(settings: MachineSettings, environment: Mapping[str, str]) -> list[str]:
    wanted = settings.num_gpus
    if (visible := environment.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = [name.strip() for name in visible.split(",") if name.strip() not in ("", "-1")]
    else:
        try:
            names = [str(index) for index in range(gpu_count())]
        except CudaError:  # the runs will say so, or use the CPU
            names = [str(index) for index in range(wanted or 0)]
    if wanted and wanted > len(names):
        raise UsageError(f"--num_gpus is {wanted}, but only {len(names)} can be seen.")
    return names[:wanted]


def allot(
    request: LaunchRequest, configs: Collection[Checked], environment: Mapping[str, str]
) -> list[Allotment]:
    settings, placements = request.machine, {config.placement for config in configs}
    for device, indices in {(each.device, each.actor_worker_gpus) for each in placements}:
        if device == "gpu" and settings.num_gpus == 0:
            raise UsageError("The sweep has --device=gpu, but --num_gpus is 0.")
        use_gpu(device, indices)
    gpus = _gpus(settings, environment)
    width = 1 + max(max(each.actor_worker_gpus) for each in placements)  # GPUs that one run uses
    shares = [",".join(gpus[k : k + width]) for k in range(0, len(gpus) - width + 1, width)]
    count = request.sweep.max_parallel or min(max(_DEFAULT_PARALLEL, len(shares)), usable_cores())
    if shares and settings.experiments_per_gpu > 0:
        count = min(count, len(shares) * settings.experiments_per_gpu)
    cores = share_cores(allowed_cores(), min(count, len(configs)))
    if settings.experiments_per_gpu < 0 or not shares:
        together = None if settings.num_gpus is None else ",".join(gpus)
        return [Allotment(own, together) for own in cores]
    return [Allotment(own, shares[k % len(shares)]) for k, own in enumerate(cores)]
