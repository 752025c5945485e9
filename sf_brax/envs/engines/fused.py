"""The fused engine: a whole step, reset included, is one kernel."""

import functools
import logging
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sf_brax.envs.batch import EnvBatch
from sf_brax.envs.engines.tuning import fastest_form
from sf_brax.envs.shape import EnvShape
from sf_brax.errors import KernelMismatch
from sf_brax.hardware.cuda import CudaError
from sf_brax.hardware.threads import Threads, spans
from sf_brax.kernel.cache import Entry
from sf_brax.kernel.callees import is_call
from sf_brax.kernel.launch import CudaKernel, Kernel, NoLocalMemory, load, load_whole

log = logging.getLogger(__name__)

# Rounding differences grow through stiff contacts, and now and then flip a branch. So the check
# bounds the typical step tightly, and lets a few steps differ freely.
_TOLERANCES = {0.5: 2e-3, 0.9: 5e-2}
_MIN_TASK_OPERATIONS = 1_000_000  # over all its agents: less is not worth waking a thread for


class _Callers:
    """These answer a kernel's calls of C MuJoCo, if any. Each span of agents has its own."""

    def __init__(self, entry: Entry) -> None:
        self._width, self._made = entry.binary.width, dict[int, list[Any]]()
        self._kept = [entry.arrays[x.name] for x in entry.binary.buffers if is_call(x)]

    @functools.cached_property
    def _stages(self) -> list[Any]:
        from sf_brax.physics.c_stage import CStage

        return [CStage.of_kernel(kept.tobytes()) for kept in self._kept]

    def __bool__(self) -> bool:
        return bool(self._kept)

    def buffers(self, span: slice) -> list[Tensor]:
        if not self:
            return []  # and MuJoCo need not be installed
        from sf_brax.envs.engines.in_mujoco import Caller

        if span.start not in self._made:
            agents = span.stop - span.start
            self._made[span.start] = [Caller(x, agents, self._width) for x in self._stages]
        return [caller.buffer for caller in self._made[span.start]]


def step_errors(kernel: Kernel, entry: Entry) -> Tensor:
    """Return the kernel's largest error in each recorded Brax step, relative to 1 + |value|."""
    record = {k: torch.from_numpy(np.array(v, order="C")) for k, v in entry.arrays.items()}
    got = {name: torch.zeros_like(record[name]) for name in ("obs", "final_obs", "outcome")}
    inputs = {name: record[name] for name in ("controls", "state", "action")}
    tensors = {name: x.to(kernel.device) for name, x in (inputs | got).items()}
    callers = _Callers(entry)
    kernel.bind(*tensors.values(), *callers.buffers(slice(0, inputs["state"].shape[1])))()
    words = tensors["state"].cpu()
    is_float = torch.tensor(entry.notes["float_fields"], dtype=torch.bool)
    pairs = [(tensors[name].cpu(), record[name]) for name in got]
    pairs.append(
        (words[is_float].view(torch.float32), record["words"][is_float].view(torch.float32))
    )
    errors = [(mine - brax).abs() / (1 + brax.abs()) for mine, brax in pairs]
    errors.append((words != record["words"])[~is_float].float())
    return torch.cat(errors).nan_to_num(nan=1.0, posinf=1.0).amax(0)


def _difference(kernel: Kernel, entry: Entry) -> str | None:
    errors = step_errors(kernel, entry)
    for share, tolerance in _TOLERANCES.items():
        if (error := errors.quantile(share).item()) > tolerance:
            return f"differs from Brax by {error:.2g} or more in {1 - share:.0%} of steps"
    return None


def checked_kernel(entry: Entry, device: torch.device) -> Kernel:
    """Return the kernel, in its plain form, if it reproduces the recorded steps."""
    try:
        kernel = load(entry.binary, device)
        difference = _difference(kernel, entry)
        if difference and isinstance(kernel, CudaKernel) and kernel.linked:
            kernel = load_whole(entry.binary, device, f"it then {difference}")
            difference = _difference(kernel, entry)
    except NoLocalMemory as cause:
        raise KernelMismatch(
            f"its kernel needs {cause}. That does not depend on the number of agents. To make "
            "room, lower --num_workers, stop other programs on the GPU, or take a larger one"
        ) from cause
    except CudaError as cause:
        raise KernelMismatch(f"the driver refused its kernel: {cause}") from cause
    if difference:
        raise KernelMismatch(f"its kernel {difference}")
    if isinstance(kernel, CudaKernel):
        log.info("The env's kernel has %s", kernel.describe_memory())
    return kernel


class FusedEnvs(EnvBatch):
    engine, capturable = "fused", True

    def __init__(
        self,
        shape: EnvShape,
        entry: Entry,
        agents: int,
        episode_length: int,
        device: torch.device,
        threads: Threads,
    ) -> None:
        super().__init__(shape, agents, episode_length, device)
        self.controls = torch.cat([self.controls, torch.tensor(entry.arrays["tables"]).to(device)])
        self.kernel, self._threads = checked_kernel(entry, device), threads
        self._callers = _Callers(entry)
        lanes = "CUDA" if device.type == "cuda" else f"{entry.binary.width} lanes"
        if isinstance(self.kernel, CudaKernel):
            self.kernel = fastest_form(self.kernel, entry, self.controls, agents)
            log.info("The env's kernel runs in the form '%s'", self.kernel.form.name)
        self.description = f"fused kernel ({lanes}, {entry.binary.operations:,} operations)"

    def bind(
        self, action: Tensor, obs: Tensor, final_obs: Tensor, outcome: Tensor
    ) -> Callable[[], None]:
        tensors = (self.state, action, obs, final_obs, outcome)
        if self.device.type == "cuda" or self._threads.count == 1:
            everyone = slice(0, self.agents)
            return self.kernel.bind(self.controls, *tensors, *self._callers.buffers(everyone))
        share = self.agents / (4 * self._threads.count)
        least = 0 if self._callers else _MIN_TASK_OPERATIONS / self.kernel.binary.operations
        size = 16 * math.ceil(max(share, least) / 16)  # whole cache lines
        parts = [
            self.kernel.bind(
                self.controls, *[x[:, span] for x in tensors], *self._callers.buffers(span)
            )
            for span in spans(self.agents, size)
        ]
        return lambda: self._threads.run(lambda _, task: parts[task](), len(parts))
