"""A tower is one network from observations to a head, as places in the vector of parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from sf_brax.config.learning import ModelSettings
from sf_brax.config.registry import ACTIVATIONS, CORES, NORM_LAYERS, chosen
from sf_brax.nn.layers.activation import Activation
from sf_brax.nn.layers.layer import Layer, Part
from sf_brax.nn.layers.linear import Head, Linear
from sf_brax.nn.layers.recurrent import Cell, Core

Placed = TypeVar("Placed", bound=Part)


class Tower:
    """A tower has an encoder, maybe a recurrent core, a decoder and a linear head."""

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
        """The tower reads `rows` of an observation, from `column` of the networks' input on, and
        fills `outputs` of the head. Without `widths`, its encoder is the user's.
        """
        self.model, self.prefix, self.rows, self.outputs = model, prefix, rows, outputs
        self.activation: Activation = chosen(ACTIVATIONS, model.nonlinearity)()
        self.obs_size: int = rows.stop - rows.start
        self.columns = slice(column, column + self.obs_size)
        self._width = self.obs_size
        self.end: int = after if isinstance(after, int) else after.end
        if widths is None:
            self.encoder = self._own_encoder()
        else:
            self.encoder = self._mlp("encoder.encoders.obs.mlp_head", widths)
        self.core = self._core() if model.use_rnn else None
        self.decoder = self._mlp("decoder.mlp", model.decoder_mlp_layers)
        size = outputs.stop - outputs.start
        self.head = self._place(Head(f"{prefix}head", self._width, size, self.end))
        self.layers = [*self.encoder, *self.decoder, self.head]
        cells = self.core.cells if self.core else []
        self.path: list[Layer | Cell] = [*self.encoder, *cells, *self.decoder, self.head]
        self.front: list[Part] = [*self.encoder, *filter(None, [self.core])]
        self.state_size = self.core.state_size if self.core else 0
        first: int = 0 if isinstance(after, int) else after.state.stop
        self.state: slice = slice(first, first + self.state_size)

    def _place(self, part: Placed) -> Placed:
        self._width, self.end = part.outputs, part.end
        return part

    def _mlp(self, name: str, widths: Sequence[int]) -> list[Layer]:
        """Sample Factory numbers its layers and their activations in one row."""
        kinds = [Linear]
        if self.model.norm_layer in NORM_LAYERS:
            kinds.append(chosen(NORM_LAYERS, self.model.norm_layer))
        layers: list[Layer] = []
        for k, width in enumerate(widths):
            for number, kind in enumerate(kinds, 2 * k):
                layer = kind(f"{self.prefix}{name}.{number}", self._width, width, self.end)
                layers.append(self._place(layer))
            layers[-1].activation = self.activation
        return layers

    def _own_encoder(self) -> list[Layer]:
        from sf_brax.nn.layers.own_encoder import OwnEncoder  # imports torch

        return [self._place(OwnEncoder(f"{self.prefix}encoder", self._width, self.end, self.model))]

    def _core(self) -> Core:
        name, model = f"{self.prefix}core.core", self.model
        kind: type[Core] = chosen(CORES, model.rnn_type)
        return self._place(kind(name, self._width, model.rnn_size, self.end, model.rnn_num_layers))

    @property
    def has_steps(self) -> bool:
        """Returns whether all its parts have steps for the fused learner."""
        return all(x.has_steps for x in self.layers) and (not self.core or self.core.has_steps)
