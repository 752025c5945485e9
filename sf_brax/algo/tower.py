"""One network from observations to a head, as places in the flat vector of parameters.

A layer's bias is one more row of its matrix, and its input has a column of ones, so a layer is
one matmul forwards and its weight and bias gradients are one matmul backwards.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sf_brax.config.settings import ModelSettings

if TYPE_CHECKING:
    from torch import Tensor

Shapes = dict[str, tuple[int, ...]]


def padded(size: int) -> int:
    """A row length that keeps every row aligned for vector units and tensor cores."""
    return -(-size // 16) * 16


@dataclass(frozen=True)
class Layer:
    name: str
    inputs: int
    outputs: int
    offset: int
    is_head: bool = False

    @property
    def end(self) -> int:
        return self.offset + padded(self.inputs + 1) * padded(self.outputs)

    def matrix(self, flat: Tensor) -> Tensor:
        """`[padded(inputs + 1), outputs]`: the weights, the bias, then rows of zeros."""
        block, rows = flat[self.offset : self.end], padded(self.inputs + 1)
        if self.is_head:  # BLAS is several times faster on the narrow head this way
            return block.view(-1, rows)[: self.outputs].T
        return block.view(rows, -1)[:, : self.outputs]

    def named(self, flat: Tensor) -> dict[str, Tensor]:
        matrix = self.matrix(flat)
        weight, bias = matrix[: self.inputs].T, matrix[self.inputs]
        return {f"{self.name}.weight": weight, f"{self.name}.bias": bias}

    def shapes(self) -> Shapes:
        weight = self.outputs, self.inputs
        return {f"{self.name}.weight": weight, f"{self.name}.bias": weight[:1]}


@dataclass(frozen=True)
class Block:
    """A parameter that is stored as torch would store it."""

    name: str
    shape: tuple[int, ...]
    offset: int

    @property
    def end(self) -> int:
        return self.offset + padded(math.prod(self.shape))

    def named(self, flat: Tensor) -> dict[str, Tensor]:
        return {self.name: flat[self.offset : self.offset + math.prod(self.shape)].view(self.shape)}

    def shapes(self) -> Shapes:
        return {self.name: self.shape}


class Tower:
    """An encoder, maybe a recurrent core, a decoder and a linear head."""

    def __init__(
        self,
        model: ModelSettings,
        prefix: str,
        widths: Sequence[int] | None,
        rows: slice,
        column: int,
        outputs: slice,
        after: Tower | int,
    ) -> None:
        """It reads `rows` of an observation, which start at `column` of the networks' input, and
        fills `outputs` of the head. Without `widths`, its encoder is the user's.
        """
        self.model, self.prefix, self.rows, self.outputs = model, prefix, rows, outputs
        self._width = rows.stop - rows.start
        self.columns = slice(column, column + self._width)
        self.end: int = after if isinstance(after, int) else after.end
        first: int = 0 if isinstance(after, int) else after.state.stop
        self.state: slice = slice(first, first + model.state_size)
        self.has_custom_encoder = widths is None
        self.custom = self._custom_encoder() if widths is None else []
        self.encoder = self._mlp("encoder.encoders.obs.mlp_head", widths or ())
        self.core = [self._cell(k) for k in range(model.rnn_num_layers if model.use_rnn else 0)]
        self.decoder = self._mlp("decoder.mlp", model.decoder_mlp_layers)
        self.head = self._layer("head", outputs.stop - outputs.start, is_head=True)
        self.layers = [*self.encoder, *self.decoder, self.head]

    def _layer(self, name: str, outputs: int, is_head: bool = False) -> Layer:
        layer = Layer(self.prefix + name, self._width, outputs, self.end, is_head)
        self._width, self.end = outputs, layer.end
        return layer

    def _mlp(self, name: str, widths: Sequence[int]) -> list[Layer]:
        return [self._layer(f"{name}.{2 * k}", width) for k, width in enumerate(widths)]

    def _blocks(self, part: str, shapes: Mapping[str, tuple[int, ...]], width: int) -> list[Block]:
        blocks = []
        for name, shape in shapes.items():
            blocks.append(Block(f"{self.prefix}{part}.{name}", shape, self.end))
            self.end = blocks[-1].end
        self._width = width
        return blocks

    def _custom_encoder(self) -> list[Block]:
        from sf_brax.algo import encoder  # imports torch

        return self._blocks("encoder", *encoder.outline(self.model, self._width))

    def _cell(self, k: int) -> list[Block]:
        size = self.model.rnn_size
        gates = size * (3 if self.model.rnn_type == "gru" else 4)
        shapes: Shapes = {f"weight_ih_l{k}": (gates, self._width), f"weight_hh_l{k}": (gates, size)}
        shapes |= {f"bias_ih_l{k}": (gates,), f"bias_hh_l{k}": (gates,)}
        return self._blocks("core.core", shapes, size)

    @property
    def obs_size(self) -> int:
        return int(self.rows.stop - self.rows.start)

    @property
    def front(self) -> list[Layer | Block]:
        """What comes before the decoder."""
        return [*self.custom, *self.encoder, *(block for cell in self.core for block in cell)]
