"""The trials compare a kernel and a gradient with their references, as each run does."""

import os

import torch

from sf_brax.algorithms.checking import tolerance, worst_error
from sf_brax.algorithms.ppo.gradients import FusedGradients
from sf_brax.algorithms.ppo.trial import against_autograd
from sf_brax.config.learning import LossSettings, ModelSettings
from sf_brax.envs.engines.fused import checked_kernel, step_errors
from sf_brax.envs.prepare import prepare
from sf_brax.envs.spec import EnvSpec
from sf_brax.errors import Failed
from sf_brax.hardware.limits import usable_cores
from sf_brax.hardware.threads import Threads
from sf_brax.kernel.target import CUDA, host_cpu
from sf_brax.nn.backend.choice import backend_for
from sf_brax.nn.layout import Layout
from sf_brax.nn.model import Model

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
    backend = backend_for(torch.device(device), Threads(usable_cores()))
    fused = FusedGradients(model, LossSettings(), _SAMPLES, backend, torch.float32)
    error, by = worst_error(against_autograd(fused)), fused.passes.networks[0].workspaces[0].name
    if not error < tolerance(backend, torch.float32):
        raise Failed(f"With {by} it is off by {error:.1e} of autograd's, so runs will be slower.")
    return f"with {by}, within {error:.0e} of autograd"


def explain(error: Exception) -> Failed:
    return error if isinstance(error, Failed) else Failed(f"{type(error).__name__}: {error}")
