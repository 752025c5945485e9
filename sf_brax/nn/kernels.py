"""This module compiles and caches element-wise kernels, which frozen dataclasses describe."""

import dataclasses
import functools
import inspect
import operator
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, Protocol

import torch

from sf_brax.kernel import cache
from sf_brax.kernel.binary import Binary, compile_program
from sf_brax.kernel.graph import Node
from sf_brax.kernel.program import Buffer, Program
from sf_brax.kernel.target import Target

Element = Literal["float32", "bfloat16"]
ELEMENTS: dict[torch.dtype, Element] = {torch.float32: "float32", torch.bfloat16: "bfloat16"}


class Described(Protocol):
    """A kernel's repr says all that its program depends on."""

    def program(self) -> Program: ...


def summed(nodes: Iterable[Node]) -> Node:
    return functools.reduce(operator.add, nodes)


def array(program: Program, name: str, kind: Literal["f", "i"]) -> Callable[[Node], Node]:
    """Adds an argument that lanes read at any index. It is bound by its first number alone, so
    one kernel serves all sizes.
    """
    program.read(Buffer(name, 1, "float32" if kind == "f" else "int32", uniform=True))
    position = len(program.buffers) - 1
    return lambda index: program.graph.lookup(position, index, kind)


def _has_code(field: Any) -> bool:
    return isinstance(field, type) or dataclasses.is_dataclass(field)


def kernel_key(kernel: Any, target: Target) -> cache.Key:
    """A kernel's code comes from its own class, and any classes or dataclasses that it holds."""
    held = (getattr(kernel, field.name) for field in dataclasses.fields(kernel))
    classes = [type(kernel)]
    classes += [x if isinstance(x, type) else type(x) for x in held if _has_code(x)]
    files = [Path(inspect.getfile(kind)) for kind in classes]
    return cache.Key(type(kernel).__name__.lower().strip("_"), kernel, target, files)


def compiled(kernel: Described, target: Target) -> Binary:
    """Returns the kernel, or raises `ImportError` if it is not ready and there is no compiler.

    Its lanes must fill whole vectors, unless it has a true attribute `any_lanes`.
    """

    def build() -> cache.Entry:
        padded = not getattr(kernel, "any_lanes", False)
        return cache.Entry(compile_program(kernel.program(), target, padded))

    return cache.find_or_build(kernel_key(kernel, target), build).binary
