"""The XLA engine: stock `jit(vmap(step))`, with tensors passed through DLPack."""

import contextlib
import hashlib
import logging
from collections.abc import Callable, Iterator
from typing import Any

import jax
import torch
from jax.experimental.compilation_cache import compilation_cache
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from sf_brax.config.env_settings import IN_MUJOCO
from sf_brax.envs.agent import Agent
from sf_brax.envs.batch import EnvBatch
from sf_brax.envs.engines import jax_device
from sf_brax.envs.engines.slowness import announce
from sf_brax.envs.engines.xla_options import QUICK_TO_COMPILE, lower
from sf_brax.envs.libraries import quiet
from sf_brax.envs.spec import EnvSpec
from sf_brax.hardware.devices import jax_advice
from sf_brax.kernel.cache import cache_folder
from sf_brax.kernel.target import host_cpu

log = logging.getLogger(__name__)


@contextlib.contextmanager
def cached_on_disk() -> Iterator[None]:
    """Cache what XLA compiles, as a robot takes minutes. A user's own JAX cache stays in place."""
    if jax.config.values["jax_compilation_cache_dir"]:
        yield
        return
    cpu = hashlib.sha256(repr(host_cpu()).encode()).hexdigest()[:16]  # unlike nodes share a home
    try:
        _move_cache(str(cache_folder() / f"xla-{cpu}"))
        yield
    finally:
        _move_cache(None)


def _move_cache(folder: str | None) -> None:
    jax.config.update("jax_compilation_cache_dir", folder)  # type: ignore[no-untyped-call]
    compilation_cache.reset_cache()


class XlaEnvs(EnvBatch):
    engine, capturable = "xla", False

    def __init__(
        self, agent: Agent, agents: int, episode_length: int, device: torch.device
    ) -> None:
        super().__init__(agent.shape, agents, episode_length, device)
        self._host = device
        if device.type == "cuda" and not jax_device.gpu(device.index):
            log.warning(
                "JAX has no CUDA support here: physics runs on the CPU. To change that: %s",
                jax_advice(),
            )
            self._host = torch.device("cpu")
        self.description = f"XLA ({self._host.type})"
        announce(f"Compiling {agent.spec} with XLA...")
        examples = (self.controls, self.state, self.rows(agent.shape.action_size))
        # C MuJoCo takes most of a step's time, so what XLA could gain is not worth the wait.
        options = dict(QUICK_TO_COMPILE) if agent.spec.physics == IN_MUJOCO else None
        with quiet(), cached_on_disk():
            self._step = lower(agent.step_batch, *map(self._lend, examples)).compile(options)

    def _lend(self, tensor: Tensor) -> Any:
        # A copy, since XLA needs an alignment that a row of a slot may lack.
        aligned = tensor.to(self._host, copy=True, memory_format=torch.contiguous_format)
        if not aligned.is_cuda:
            # Through DLPack, a thread of XLA's would free it, and abort if Python is ending.
            return jax.device_put(aligned.detach().numpy(), jax_device.cpu())
        with torch.cuda.device(self._host):  # torch exports only from the current GPU
            return jax.dlpack.from_dlpack(aligned)

    def bind(
        self, action: Tensor, obs: Tensor, final_obs: Tensor, outcome: Tensor
    ) -> Callable[[], None]:
        def step() -> None:
            results = self._step(*map(self._lend, (self.controls, self.state, action)))
            jax.block_until_ready(results)  # type: ignore[no-untyped-call]
            for target, result in zip((self.state, obs, final_obs, outcome), results, strict=True):
                target.copy_(from_dlpack(result))
            if self._host.type == "cuda":  # JAX reuses the results' memory once they are dropped
                torch.cuda.current_stream(self.device).synchronize()

        return step


def open_xla(spec: EnvSpec, agents: int, episode_length: int, device: torch.device) -> XlaEnvs:
    gpu = jax_device.gpu(device.index) if device.type == "cuda" else None
    with jax_device.physics_on(gpu or jax_device.cpu()):
        return XlaEnvs(Agent(spec), agents, episode_length, device)
