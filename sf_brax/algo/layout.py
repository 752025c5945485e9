"""Where each parameter lives in one flat vector, and its name in Sample Factory's model.

A layer's bias is one more row of its matrix, and its input has a column of ones, so a layer is
one matmul forwards and its weight and bias gradients are one matmul backwards. This module does
not import torch: the supervisor checks checkpoints' shapes with it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from sf_brax.config.settings import ModelSettings

if TYPE_CHECKING:
    from torch import Tensor

OBS_STATISTICS = "obs_normalizer.running_mean_std.running_mean_std.obs."
RETURN_STATISTICS = "returns_normalizer."
_LOG_STD = "action_parameterization.learned_stddev"
_MEANS = "action_parameterization.distribution_linear"


def padded(size: int) -> int:
    """A row length that keeps every row aligned for vector units and tensor cores."""
    return -(-size // 16) * 16


@dataclass(frozen=True)
class Layer:
    name: str
    inputs: int
    outputs: int
    offset: int

    @property
    def end(self) -> int:
        return self.offset + padded(self.inputs + 1) * padded(self.outputs)


class Layout:
    """The head's outputs are the action means, then the value."""

    def __init__(self, model: ModelSettings, obs_size: int, action_size: int) -> None:
        self.model, self.obs_size, self.action_size = model, obs_size, action_size
        stacks = {
            "encoder.encoders.obs.mlp_head": model.encoder_mlp_layers,
            "decoder.mlp": model.decoder_mlp_layers,
        }
        widths = {f"{k}.{2 * i}": n for k, stack in stacks.items() for i, n in enumerate(stack)}
        self.layers: list[Layer] = []
        inputs, offset = obs_size, padded(action_size)
        for name, outputs in (widths | {"head": action_size + 1}).items():
            self.layers.append(Layer(name, inputs, outputs, offset))
            inputs, offset = outputs, self.layers[-1].end
        self.size = offset

    def log_std(self, flat: Tensor) -> Tensor:
        return flat[: self.action_size]

    def matrix(self, flat: Tensor, layer: Layer) -> Tensor:
        """`[padded(inputs + 1), outputs]`: the weights, the bias, then rows of zeros."""
        block, rows = flat[layer.offset : layer.end], padded(layer.inputs + 1)
        if layer is self.layers[-1]:  # BLAS is several times faster on the narrow head this way
            return block.view(-1, rows)[: layer.outputs].T
        return block.view(rows, -1)[:, : layer.outputs]

    def named(self, flat: Tensor) -> dict[str, Tensor]:
        """Views of the parameters, named and ordered as in Sample Factory."""

        def linear(name: str, layer: Layer, outputs: slice) -> dict[str, Tensor]:
            matrix = self.matrix(flat, layer)[:, outputs]
            return {
                f"{name}.weight": matrix[: layer.inputs].T,
                f"{name}.bias": matrix[layer.inputs],
            }

        *hidden, head = self.layers
        views: dict[str, Tensor] = {}
        for layer in hidden:
            views |= linear(layer.name, layer, slice(None))
        views |= linear("critic_linear", head, slice(-1, None))
        views[_LOG_STD] = self.log_std(flat)
        return views | linear(_MEANS, head, slice(-1))

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of every entry of a checkpoint's `model`."""
        *hidden, head = self.layers
        linears = {layer.name: (layer.outputs, layer.inputs) for layer in hidden}
        linears |= {"critic_linear": (1, head.inputs), _MEANS: (self.action_size, head.inputs)}
        shapes: dict[str, tuple[int, ...]] = {_LOG_STD: (self.action_size,)}
        for name, shape in linears.items():
            shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
        for prefix, used, size in [
            (OBS_STATISTICS, self.model.normalize_input, self.obs_size),
            (RETURN_STATISTICS, self.model.normalize_returns, 1),
        ]:
            if used:
                shapes |= {f"{prefix}running_mean": (size,), f"{prefix}running_var": (size,)}
                shapes[f"{prefix}count"] = (1,)
        return shapes
