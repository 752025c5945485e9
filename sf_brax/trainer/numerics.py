"""The settings of torch and of the CPU that decide training's speed and its last bits."""

import contextlib
import sys
from collections.abc import Iterator

import torch

from sf_brax.config.settings import Config
from sf_brax.hardware.threads import Threads


def _configure_thread(torch_threads: int = 1, flush_denormals: bool = True) -> None:
    torch.set_num_threads(torch_threads)
    torch.set_flush_denormal(flush_denormals)


@contextlib.contextmanager
def training_numerics(config: Config, on_gpu: bool) -> Iterator[None]:
    """Apply the settings to the calling thread, and put its own back afterwards."""
    matmul, was_flushing = torch.backends.cuda.matmul, sys.float_info.min / 2 == 0
    with contextlib.ExitStack() as restore:
        restore.callback(_configure_thread, torch.get_num_threads(), was_flushing)
        _configure_thread()
        if on_gpu:
            restore.callback(setattr, matmul, "allow_tf32", matmul.allow_tf32)
            matmul.allow_tf32 = config.placement.precision != "fp32"
        yield


def thread_pool(config: Config, on_gpu: bool, cores: int) -> Threads:
    placement = config.placement
    steady = placement.serial_mode or not placement.async_rl
    return Threads(1 if on_gpu else placement.num_threads or cores, steady, _configure_thread)
