"""These kernels compute what lies between the networks in `autograd`'s losses.

`weight` is a sample's in the mean.
"""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from sf_brax.kernel.graph import Node
from sf_brax.kernel.program import Buffer, Program
from sf_brax.nn.gaussian import HALF_LOG_2PI, MAX_LOG_STD
from sf_brax.nn.kernels import summed

_WEIGHT, _LOG_TEMPERATURE = (Buffer(x, 1, uniform=True) for x in ("weight", "log_temperature"))


def _lowest(nodes: Iterable[Node]) -> Node:
    return functools.reduce(lambda a, b: a.call("min", b), nodes)


def _bounded(log_std: Node) -> Node:
    return log_std.clip(-MAX_LOG_STD, MAX_LOG_STD)


@dataclass(frozen=True)
class DrawActions:
    """The kernel takes `(head, noise, actions, log_prob)`."""

    actions: int
    any_lanes: ClassVar[bool] = True

    def program(self) -> Program:
        program, n = Program(), self.actions
        head, noise = program.read(Buffer("head", 2 * n)), program.read(Buffer("noise", n))
        log_std = [_bounded(x) for x in head[n:]]
        raw = [head[k] + noise[k] * log_std[k].call("exp") for k in range(n)]
        # tanh's slope is 4 exp(-2|x|) / (1 + exp(-2|x|))^2, which does not round to 0.
        bends = [2 * (abs(x) + (-2 * abs(x)).call("exp").call("log1p")) for x in raw]
        terms = (bends[k] - 0.5 * noise[k] * noise[k] - log_std[k] for k in range(n))
        program.write(Buffer("actions", n), [x.call("tanh") for x in raw])
        program.write(Buffer("log_prob", 1), [summed(terms) - n * (HALF_LOG_2PI + math.log(4))])
        return program


@dataclass(frozen=True)
class CriticSlopes:
    """The kernel takes `(weight, log temperature, returns, later log_prob, later values, values,
    d_values, stats)`.

    `stats` has the first three rows of `Stat`.
    """

    critics: int
    any_lanes: ClassVar[bool] = True

    def program(self) -> Program:
        program, n = Program(), self.critics
        (weight,), (log_temperature,) = map(program.read, (_WEIGHT, _LOG_TEMPERATURE))
        rewards, discount = program.read(Buffer("returns", 2))
        (log_prob,) = program.read(Buffer("log_prob", 1))
        later, values = (program.read(Buffer(name, n)) for name in ("later", "values"))
        target = rewards + discount * (_lowest(later) - log_temperature.call("exp") * log_prob)
        errors = [value - target for value in values]
        program.write(Buffer("d_values", n), [error * weight for error in errors])
        loss = 0.5 * summed(error * error for error in errors)
        program.write(Buffer("stats", 3), [loss, summed(values) * (1 / self.critics), target])
        return program


@dataclass(frozen=True)
class LowestValue:
    """The kernel takes `(weight, values, d_values, lowest)`. Level critics share the slope."""

    critics: int
    any_lanes: ClassVar[bool] = True

    def program(self) -> Program:
        program = Program()
        (weight,) = program.read(_WEIGHT)
        values = program.read(Buffer("values", self.critics))
        lowest = _lowest(values)
        counts = [(value > lowest).where(0.0, 1.0) for value in values]
        slope = -weight / summed(counts)
        program.write(Buffer("d_values", self.critics), [count * slope for count in counts])
        program.write(Buffer("lowest", 1), [lowest])
        return program


@dataclass(frozen=True)
class PolicySlopes:
    """The kernel takes `(weight, log temperature, head, noise, actions, d_actions, d_head)`."""

    actions: int
    critics: int
    any_lanes: ClassVar[bool] = True

    def program(self) -> Program:
        program, n = Program(), self.actions
        (weight,), (log_temperature,) = map(program.read, (_WEIGHT, _LOG_TEMPERATURE))
        log_std = program.read(Buffer("head", 2 * n))[n:]
        noise, actions = (program.read(Buffer(name, n)) for name in ("noise", "actions"))
        d_actions = program.read(Buffer("d_actions", self.critics * n))
        d_log_prob = log_temperature.call("exp") * weight
        d_raw = [
            2 * d_log_prob * x + summed(d_actions[k::n]) * (1 - x * x)
            for k, x in enumerate(actions)
        ]
        d_log_std = [
            (abs(x) > MAX_LOG_STD).where(0.0, d * z * _bounded(x).call("exp") - d_log_prob)
            for x, d, z in zip(log_std, d_raw, noise, strict=True)
        ]
        program.write(Buffer("d_head", 2 * n), d_raw + d_log_std)
        return program
