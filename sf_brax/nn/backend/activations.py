"""The torch backend applies activations in place: by compiled kernels on a CPU, else by torch."""

import functools
import logging
from dataclasses import dataclass

import torch
from torch import Tensor

from sf_brax.kernel.launch import load
from sf_brax.kernel.native import Step
from sf_brax.kernel.program import Buffer, Program
from sf_brax.kernel.target import host_cpu
from sf_brax.nn import kernels
from sf_brax.nn.layers.activation import Activation
from sf_brax.nn.native.calls import ELEMENTS
from sf_brax.nn.native.routine import Element

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ActivationKernel:
    """The kernel takes `(x)` forwards, and `(saved, gradient)` backwards, as `Activation` does."""

    activation: Activation
    dtype: Element
    backward: bool

    def program(self) -> Program:
        program, activation = Program(), self.activation
        values, gradient = Buffer("values", 1, self.dtype), Buffer("gradient", 1, self.dtype)
        (x,) = program.read(values)
        if self.backward:
            slope = activation.slope(x, x if activation.scales_by_output else activation.value(x))
            program.write(gradient, [program.read(gradient)[0] * slope])
        else:
            program.write(values, [activation.value(x)])
        return program


class Activations:
    """The steps bind to contiguous tensors whose size is a multiple of 16."""

    def __init__(self, activation: Activation) -> None:
        self.activation = activation

    def forward(self, x: Tensor) -> Step:
        return functools.partial(self.activation.apply_, x)

    def backward(self, saved: Tensor, gradient: Tensor) -> Step:
        return functools.partial(self.activation.scale_, saved, gradient)


class CompiledActivations(Activations):
    def __init__(self, activation: Activation, dtype: torch.dtype) -> None:
        super().__init__(activation)
        both = [ActivationKernel(activation, ELEMENTS[dtype], back) for back in (False, True)]
        self._forward, self._backward = (
            load(kernels.compiled(kernel, host_cpu()), torch.device("cpu")) for kernel in both
        )

    def forward(self, x: Tensor) -> Step:
        return self._forward.bind(x.view(1, -1))

    def backward(self, saved: Tensor, gradient: Tensor) -> Step:
        return self._backward.bind(saved.view(1, -1), gradient.view(1, -1))


def _agree(mine: Activations, theirs: Activations, dtype: torch.dtype) -> bool:
    results = []
    for activations in (mine, theirs):
        x, gradient = torch.linspace(-9, 9, 256).to(dtype), torch.ones(256, dtype=dtype)
        saved = x if activations.activation.scales_by_output else x.clone()
        activations.forward(x)()
        activations.backward(saved, gradient)()
        results.append(torch.stack([x, gradient]).float())
    tolerance = 2e-2 if dtype == torch.bfloat16 else 1e-5
    return torch.allclose(results[0], results[1], rtol=tolerance, atol=tolerance)


def fastest_activations(
    activation: Activation, dtype: torch.dtype, device: torch.device
) -> Activations:
    plain = Activations(activation)
    if device.type == "cuda":  # limited by memory bandwidth, which torch's kernels reach
        return plain
    try:
        compiled = CompiledActivations(activation, dtype)
    except ImportError as error:
        log.warning("Cannot compile the activations (%s). Using torch's, which are slower.", error)
        return plain
    if _agree(compiled, plain, dtype):
        return compiled
    log.warning("The compiled activations differ from torch's. Using torch's, which are slower.")
    return plain
