"""The learner's element-wise work as compiled kernels: activations, and the loss's gradient."""

import functools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sf_brax.algo.gaussian import HALF_LOG_2PI, MAX_LOG_STD
from sf_brax.algo.loss import MAX_RATIO, MIN_RATIO, Samples, Terms, table_rows
from sf_brax.config.settings import LossSettings
from sf_brax.kernel import cache
from sf_brax.kernel.binary import Binary, compile_program
from sf_brax.kernel.elementary import expm1_negative
from sf_brax.kernel.graph import Node
from sf_brax.kernel.program import Buffer, Program
from sf_brax.kernel.target import Target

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


def _total(nodes: Iterable[Node]) -> Node:
    return functools.reduce(operator.add, nodes)


@dataclass(frozen=True)
class LossGradient:
    """`loss.loss_terms` and its derivative, for each sample.

    Buffers: constants, log_std, old_log_std, head, table, then the gradient for the head, and
    `parts`: each sample's share of the gradient for log_std, followed by its share of the `Terms`.
    """

    actions: int
    tanh_scale: float

    def program(self) -> Program:
        program, n = Program(), self.actions
        constants = program.read(Buffer("constants", 5, uniform=True))
        bound, value_clip, value_coeff, kl_coeff, entropy_coeff = constants
        raw_log_std = program.read(Buffer("log_std", n, uniform=True))
        old_log_std = program.read(Buffer("old_log_std", n, uniform=True))
        *means, value = program.read(Buffer("head", n + 1))
        rows = program.read(Buffer("table", table_rows(n)))
        s = Samples(rows[:n], rows[n:-6], *rows[-6:])

        slopes: list[Node | float] = [1.0] * n
        if self.tanh_scale:
            squashed = [(raw / self.tanh_scale).call("tanh") for raw in means]
            means, slopes = [t * self.tanh_scale for t in squashed], [1 - t * t for t in squashed]
        log_std = [x.clip(-MAX_LOG_STD, MAX_LOG_STD) for x in raw_log_std]
        old_log_std = [x.clip(-MAX_LOG_STD, MAX_LOG_STD) for x in old_log_std]
        gains = [(-x).call("exp") for x in log_std]
        old_gains = [(-x).call("exp") for x in old_log_std]
        z = [(s.actions[k] - means[k]) * gains[k] for k in range(n)]
        shift = [(means[k] - s.old_means[k]) * old_gains[k] for k in range(n)]
        growth = [log_std[k] - old_log_std[k] for k in range(n)]
        swell = [(2 * x).call("expm1") for x in growth]
        log_scale = _total(log_std) + n * HALF_LOG_2PI

        free_ratio = (-0.5 * _total(x * x for x in z) - log_scale - s.old_log_prob).call("exp")
        ratio = free_ratio.clip(MIN_RATIO, MAX_RATIO)
        gain, clipped_gain = ratio * s.advantage, ratio.clip(1 / bound, bound) * s.advantage
        held = (gain > clipped_gain) | (free_ratio < MIN_RATIO) | (free_ratio > MAX_RATIO)
        d_log_prob = held.where(0.0, -s.importance * gain)

        step, error = value - s.old_value, value - s.returns
        clipped_error = s.old_value + step.clip(-value_clip, value_clip) - s.returns
        value_held = (abs(step) > value_clip) & (abs(clipped_error) > abs(error))

        d_head = [
            (d_log_prob * z[k] * gains[k] + kl_coeff * shift[k] * old_gains[k]) * slopes[k]
            for k in range(n)
        ]
        d_head.append(value_held.where(0.0, 2 * value_coeff * error))
        d_log_std = [
            (abs(raw_log_std[k]) > MAX_LOG_STD).where(
                0.0, d_log_prob * (z[k] * z[k] - 1) + kl_coeff * swell[k] - entropy_coeff
            )
            for k in range(n)
        ]
        terms = [
            -s.importance * gain.call("min", clipped_gain),
            (error * error).call("max", clipped_error * clipped_error),
            _total(0.5 * (shift[k] * shift[k] + swell[k]) - growth[k] for k in range(n)),
            log_scale + 0.5 * n,
        ]
        program.write(Buffer("d_head", n + 1), [x * s.weight for x in d_head])
        parts = Buffer("parts", n + len(Terms._fields))
        program.write(parts, [x * s.weight for x in d_log_std + terms])
        return program


def kernel_key(kernel: Activation | LossGradient, target: Target) -> cache.Key:
    sources = [Path(__file__).with_name(name) for name in ("kernels.py", "loss.py", "gaussian.py")]
    return cache.Key(type(kernel).__name__.lower(), kernel, target, sources)


def compiled(kernel: Activation | LossGradient, target: Target) -> Binary:
    """Raises `ImportError` if there is neither a ready kernel nor a compiler."""

    def build() -> cache.Entry:
        return cache.Entry(
            compile_program(kernel.program(), target, isinstance(kernel, Activation))
        )

    return cache.find_or_build(kernel_key(kernel, target), build).binary
