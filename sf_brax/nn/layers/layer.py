"""A tower is made of layers, which have this interface."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from sf_brax.kernel.native import Step

if TYPE_CHECKING:
    from torch import Generator, Tensor

    from sf_brax.nn.layers.activation import Activation
    from sf_brax.nn.workspace import Values, Workspace

    Weights = dict[str, Tensor]  # by their names in a checkpoint
    Form = Callable[[Tensor], Tensor]  # from `[sample, input]` to `[sample, output]`

Shapes = dict[str, tuple[int, ...]]


def padded(size: int) -> int:
    """Returns a row length that keeps every row aligned for vector units and tensor cores."""
    return -(-size // 16) * 16


class Part(ABC):
    """A part's parameters lie side by side in the model's flat vector, from `offset` on."""

    def __init__(self, name: str, inputs: int, outputs: int, offset: int) -> None:
        self.name, self.inputs, self.outputs, self.offset = name, inputs, outputs, offset

    @abstractmethod
    def shapes(self) -> Shapes: ...

    @property
    def end(self) -> int:
        return self.offset + sum(padded(math.prod(shape)) for shape in self.shapes().values())

    def _views(self, flat: Tensor) -> Iterator[Tensor]:
        start = self.offset
        for shape in self.shapes().values():
            yield flat[start : start + math.prod(shape)].view(shape)
            start += padded(math.prod(shape))

    def named(self, flat: Tensor) -> Weights:
        """Returns the part's views of any vector that is laid out like the parameters."""
        return dict(zip(self.shapes(), self._views(flat), strict=True))

    def initialise(self, flat: Tensor, rng: Generator) -> bool:
        """Returns whether the part set its own weights, in place of `--policy_initialization`."""
        return False


class Layer(Part):
    """A layer is a function of each sample alone, followed by `activation` if it has one.

    Its `form` is its definition: autograd, the export and the start-up check all use that. With
    `has_steps` it also runs on the fused learner.
    """

    activation: Activation | None = None
    has_steps = False

    @abstractmethod
    def form(self, weights: Weights) -> Form:
        """Returns the layer without its activation. That must read `weights` at every call."""

    def whole_form(self, weights: Weights) -> Form:
        form, activation = self.form(weights), self.activation
        return form if activation is None else lambda x: activation.form(form(x))

    def forward_steps(self, workspace: Workspace, x: Values, out: Values) -> list[Step]:
        """The steps lead from one chunk of samples to `out.values`, with the activation applied."""
        raise NotImplementedError

    def backward_steps(
        self, workspace: Workspace, x: Values, out: Values, sums: Tensor | None
    ) -> list[Step]:
        """The steps start from `out.gradient`, which is the loss's slope before the activation.

        They add to the layer's part of `sums`, if there are any. If `x` has a gradient they fill
        that too, and it may be the memory of `x.values`.
        """
        raise NotImplementedError
