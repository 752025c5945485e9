"""The learner's element-wise work as compiled kernels: activations, and the loss's gradient."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sf_brax.algo.loss_kernel import LossGradient
from sf_brax.config.settings import LossSettings
from sf_brax.kernel import cache
from sf_brax.kernel.binary import Binary, compile_program
from sf_brax.kernel.elementary import expm1_negative
from sf_brax.kernel.graph import Node
from sf_brax.kernel.program import Buffer, Program
from sf_brax.kernel.target import Target

__all__ = ["Activation", "LossGradient", "compiled", "kernel_key", "loss_constants"]
_ACTIVATIONS: dict[str, Callable[[Node], Node]] = {
    "elu": lambda x: (x > 0).where(x, expm1_negative(x)),
    "relu": lambda x: x.call("max", 0),
    "tanh": lambda x: x.call("tanh"),
}
_SLOPES: dict[str, Callable[[Node], Node]] = {  # in terms of the activation's output
    "elu": lambda y: y.call("min", 0) + 1,
    "relu": lambda y: (y > 0).where(1.0, 0.0),
    "tanh": lambda y: 1 - y * y,
}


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


def kernel_key(kernel: Activation | LossGradient, target: Target) -> cache.Key:
    names = "kernels.py", "loss_kernel.py", "loss.py", "gaussian.py"
    sources = [Path(__file__).with_name(name) for name in names]
    return cache.Key(type(kernel).__name__.lower(), kernel, target, sources)


def compiled(kernel: Activation | LossGradient, target: Target) -> Binary:
    """Raises `ImportError` if there is neither a ready kernel nor a compiler."""

    def build() -> cache.Entry:
        return cache.Entry(
            compile_program(kernel.program(), target, isinstance(kernel, Activation))
        )

    return cache.find_or_build(kernel_key(kernel, target), build).binary
