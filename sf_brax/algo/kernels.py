"""The learner's element-wise work as compiled kernels: activations, and the loss's gradient."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from sf_brax.algo.loss_kernel import LossGradient
from sf_brax.config.settings import LossSettings
from sf_brax.kernel import cache
from sf_brax.kernel.binary import Binary, compile_program
from sf_brax.kernel.graph import Node
from sf_brax.kernel.program import Buffer, Program
from sf_brax.kernel.target import Target

__all__ = ["Activation", "LossGradient", "compiled", "kernel_key", "loss_constants"]
_ROUNDER = 1.5 * 2**23 + 127  # a sum with this is whole, and its low bits are a float's exponent
# (exp(r) - 1 - r) / r^2 for |r| <= log(2) / 2, lowest power first: a minimax fit.
_EXP_TAIL = (0.49999177, 0.16666481, 0.041895395, 0.0083724895)


def _elu(x: Node) -> Node:
    """Within 4e-7. Its few steps wait little for each other, unlike those of `expm1`."""
    low = x.call("max", -87.0)
    rounded = low * (1 / math.log(2)) + _ROUNDER
    scale = rounded.call("as_int").call("shl", 23).call("as_float")
    r = low + (rounded - _ROUNDER) * -math.log(2)
    square, (c0, c1, c2, c3) = r * r, _EXP_TAIL
    rest = r + square * ((c0 + r * c1) + square * (c2 + r * c3))
    return (x > 0).where(x, scale * rest + (scale - 1))


_ACTIVATIONS: dict[str, Callable[[Node], Node]] = {
    "elu": _elu,
    "relu": lambda x: x.call("max", 0),
    "tanh": lambda x: x.call("tanh"),
}
_SLOPES: dict[str, Callable[[Node], Node]] = {  # in terms of the activation's output
    "elu": lambda y: y.call("min", 0) + 1,
    "relu": lambda y: (y > 0).where(1.0, 0.0),
    "tanh": lambda y: 1 - y * y,
}


class Described(Protocol):
    """Its repr says all that its program depends on."""

    def program(self) -> Program: ...


@dataclass(frozen=True)
class Activation:
    """Forwards: `(x)`, in place. Backwards: `(output, gradient)`, scaling the gradient in place."""

    nonlinearity: str
    dtype: Literal["float32", "bfloat16"]
    backward: bool

    def program(self) -> Program:
        program = Program()
        values, gradient = Buffer("values", 1, self.dtype), Buffer("gradient", 1, self.dtype)
        (x,) = program.read(values)
        if self.backward:
            program.write(gradient, [program.read(gradient)[0] * _SLOPES[self.nonlinearity](x)])
        else:
            program.write(values, [_ACTIVATIONS[self.nonlinearity](x)])
        return program


def loss_constants(settings: LossSettings) -> list[float]:
    return [
        1 + settings.ppo_clip_ratio,
        settings.ppo_clip_value,
        settings.value_loss_coeff,
        settings.kl_loss_coeff,
        settings.exploration_loss_coeff,
    ]


def kernel_key(kernel: Described, target: Target) -> cache.Key:
    return cache.Key(
        type(kernel).__name__.lower(), kernel, target, [Path(inspect.getfile(type(kernel)))]
    )


def compiled(kernel: Described, target: Target) -> Binary:
    """Raises `ImportError` if there is neither a ready kernel nor a compiler.

    Only the loss is run on lanes that may not fill whole vectors.
    """

    def build() -> cache.Entry:
        return cache.Entry(
            compile_program(kernel.program(), target, not isinstance(kernel, LossGradient))
        )

    return cache.find_or_build(kernel_key(kernel, target), build).binary
