"""A batch of agents is made here, for a prepared env."""

import torch

from sf_brax.config.env_settings import IN_MUJOCO
from sf_brax.envs.batch import EnvBatch
from sf_brax.envs.engines.fused import FusedEnvs
from sf_brax.envs.libraries import import_brax_envs
from sf_brax.envs.prepare import PreparedEnv, fall_back, prepare
from sf_brax.envs.registry import source_of
from sf_brax.envs.source import PythonSource
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import KernelMismatch
from sf_brax.hardware.threads import Threads
from sf_brax.kernel.target import CUDA, host_cpu


def _on_xla(spec: EnvSpec, agents: int, episode_length: int, device: torch.device) -> EnvBatch:
    # This comes first: it has JAX share the GPU, and imports MJX without its remarks.
    import_brax_envs()
    from sf_brax.envs.engines.xla import open_xla

    return open_xla(spec, agents, episode_length, device)


def create_envs(
    env: PreparedEnv, agents: int, episode_length: int, device: torch.device, threads: Threads
) -> EnvBatch:
    """Make the batch. Raise `KernelMismatch` if there is a kernel and it fails its check."""
    if env.kernel:
        return FusedEnvs(env.shape, env.kernel, agents, episode_length, device, threads)
    if isinstance(source := source_of(env.spec.name), PythonSource):
        return source.open(env.spec, agents, episode_length, device)
    return _on_xla(env.spec, agents, episode_length, device)


def open_envs(
    spec: EnvSpec,
    engine: str,
    agents: int,
    episode_length: int,
    device: torch.device,
    threads: Threads,
) -> EnvBatch:
    """Prepare and create in this process, falling back to XLA where `engine` allows it."""
    target = CUDA if device.type == "cuda" else host_cpu()
    if spec.physics == IN_MUJOCO and engine == "xla":  # there is nothing to audit or to keep
        return _on_xla(spec, agents, episode_length, device)
    try:
        return create_envs(prepare(spec, engine, target), agents, episode_length, device, threads)
    except KernelMismatch as cause:
        fall_back(spec, engine, cause)
    return create_envs(prepare(spec, "xla", target), agents, episode_length, device, threads)
