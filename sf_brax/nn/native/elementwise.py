"""The passes over all parameters that follow each minibatch, as compiled kernels."""

import dataclasses
from dataclasses import dataclass

from torch import Tensor

from sf_brax.hardware.threads import spans
from sf_brax.kernel.launch import load
from sf_brax.kernel.native import NativeCall, Step
from sf_brax.kernel.program import Buffer, Program
from sf_brax.kernel.target import host_cpu
from sf_brax.nn import kernels
from sf_brax.nn.layers.layer import padded
from sf_brax.nn.native.crew import Crew

_LEAST = 8192  # parameters in a part


def on_lanes(launch: Step, span: slice) -> NativeCall:
    """A CPU kernel's call, for only some of the lanes that it was bound to."""
    assert isinstance(launch, NativeCall)
    return dataclasses.replace(launch, arguments=(launch.arguments[0], span.start, span.stop))


@dataclass(frozen=True)
class Collect:
    """`(total, others)`: adds the others' rows to the total, and clears them."""

    others: int

    def program(self) -> Program:
        program = Program()
        total, others = Buffer("total", 1), Buffer("others", self.others)
        terms = program.read(total) + program.read(others)
        program.write(total, [kernels.summed(terms)])
        program.write(others, [program.graph.const(0.0, "f")] * self.others)
        return program


def parts(crew: Crew, size: int) -> list[slice]:
    """Of the parameters. Every job cuts them alike, so each part tends to stay in one cache."""
    return spans(size, max(padded(-(-size // crew.count)), _LEAST))


def bind(kernel: kernels.Described, crew: Crew, *tensors: Tensor) -> NativeCall:
    """A job for the crew. The last tensor is `[row, parameter]`, in whole vectors."""
    binary = kernels.compiled(kernel, host_cpu())
    launch = load(binary, tensors[0].device).bind(*tensors)
    return crew.together([on_lanes(launch, part) for part in parts(crew, tensors[-1].shape[1])])
