"""In-place activations and their derivatives: compiled kernels on the CPU, else torch's."""

import functools
import logging
from collections.abc import Callable

import torch
from torch import Tensor

from sf_brax.algo import kernels
from sf_brax.kernel.launch import Launch, load
from sf_brax.kernel.target import host_cpu

log = logging.getLogger(__name__)
_aten = torch.ops.aten
_FORWARD: dict[str, Callable[[Tensor], object]] = {
    "elu": torch.nn.functional.elu_,
    "relu": torch.relu_,
    "tanh": torch.tanh_,
}
_BACKWARD: dict[str, Callable[[Tensor, Tensor], object]] = {
    "elu": lambda y, g: _aten.elu_backward.grad_input(g, 1, 1, 1, True, y, grad_input=g),
    "relu": lambda y, g: _aten.threshold_backward.grad_input(g, y, 0, grad_input=g),
    "tanh": lambda y, g: _aten.tanh_backward.grad_input(g, y, grad_input=g),
}


class Activations:
    """Binds to contiguous tensors whose size is a multiple of 16."""

    def __init__(self, nonlinearity: str) -> None:
        self.nonlinearity = nonlinearity

    def forward(self, x: Tensor) -> Callable[[], object]:
        return functools.partial(_FORWARD[self.nonlinearity], x)

    def backward(self, output: Tensor, gradient: Tensor) -> Callable[[], object]:
        return functools.partial(_BACKWARD[self.nonlinearity], output, gradient)


class CompiledActivations(Activations):
    def __init__(self, nonlinearity: str, dtype: torch.dtype) -> None:
        super().__init__(nonlinearity)
        self._forward, self._backward = (
            load(kernels.compiled(kernel, host_cpu()), torch.device("cpu"))
            for kernel in (
                kernels.Activation(
                    nonlinearity, "bfloat16" if dtype == torch.bfloat16 else "float32", backward
                )
                for backward in (False, True)
            )
        )

    def forward(self, x: Tensor) -> Launch:
        return self._forward.bind(x.view(1, -1))

    def backward(self, output: Tensor, gradient: Tensor) -> Launch:
        return self._backward.bind(output.view(1, -1), gradient.view(1, -1))


def _agree(mine: Activations, theirs: Activations, dtype: torch.dtype) -> bool:
    results = []
    for activations in (mine, theirs):
        x, gradient = torch.linspace(-9, 9, 256).to(dtype), torch.ones(256, dtype=dtype)
        activations.forward(x)()
        activations.backward(x, gradient)()
        results.append(torch.stack([x, gradient]).float())
    tolerance = 2e-2 if dtype == torch.bfloat16 else 1e-5
    return torch.allclose(results[0], results[1], rtol=tolerance, atol=tolerance)


def fastest_activations(nonlinearity: str, dtype: torch.dtype, device: torch.device) -> Activations:
    plain = Activations(nonlinearity)
    if device.type == "cuda":  # limited by memory bandwidth, which torch's kernels reach
        return plain
    try:
        compiled = CompiledActivations(nonlinearity, dtype)
    except ImportError as error:
        log.warning("Cannot compile the activations (%s). Using torch's, which are slower.", error)
        return plain
    if _agree(compiled, plain, dtype):
        return compiled
    log.warning("The compiled activations differ from torch's. Using torch's, which are slower.")
    return plain
