"""A kernel and a gradient against their references, by the checks that each run makes."""

import os

import torch

from sf_brax.algorithms.ppo.gradients import FusedGradients, disagreement, tolerance_of
from sf_brax.config.learning import LossSettings, ModelSettings
from sf_brax.envs.engines.fused import checked_kernel, step_errors
from sf_brax.envs.prepare import prepare
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import Failed
from sf_brax.hardware.limits import usable_cores
from sf_brax.hardware.threads import Threads
from sf_brax.kernel.target import CUDA, host_cpu
from sf_brax.nn.layout import Layout
from sf_brax.nn.model import Model
from sf_brax.nn.native.network import NativeNetwork
from sf_brax.nn.passes import Passes

_SAMPLES = 512


def kernel(device: str) -> str:
    os.environ["JAX_PLATFORMS"] = "cpu"
    target = host_cpu() if device == "cpu" else CUDA
    entry = prepare(EnvSpec("walker2d", "positional"), "fused", target).kernel
    assert entry is not None
    errors = step_errors(checked_kernel(entry, torch.device(device)), entry)
    size = f"{entry.binary.operations:,} operations"
    return f"walker2d, {size}, is within {errors.median():.0e} of Brax in a typical step"


def gradient(device: str) -> str:
    torch.set_num_threads(1)
    model = Model(Layout(ModelSettings(), 17, 6), torch.device(device))
    passes = Passes(model.layout, model.params, torch.float32, Threads(usable_cores()), _SAMPLES)
    (network,) = passes.networks
    error = disagreement(FusedGradients(model, LossSettings(), _SAMPLES, network), torch.float32)
    by = network.products_by if isinstance(network, NativeNetwork) else "torch's matmuls"
    if not error < tolerance_of(network):
        raise Failed(f"With {by} it is off by {error:.1e} of autograd's, so runs will be slower.")
    return f"with {by}, within {error:.0e} of autograd"


def explain(error: Exception) -> Failed:
    return error if isinstance(error, Failed) else Failed(f"{type(error).__name__}: {error}")
