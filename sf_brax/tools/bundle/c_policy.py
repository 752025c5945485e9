"""The deterministic policy as one C99 file, which includes no header and allocates nothing."""

import textwrap
from collections.abc import Iterator
from importlib import resources
from string import Template

import torch
from torch import Tensor

from sf_brax.config.env_settings import EnvSettings
from sf_brax.envs.shape import CLAMP
from sf_brax.nn.layers.layer import Layer
from sf_brax.nn.layers.layer_norm import LayerNorm
from sf_brax.nn.layers.linear import Linear
from sf_brax.nn.model import Model
from sf_brax.nn.normaliser import CLIP
from sf_brax.nn.tower import Tower

_ACTIVATIONS, _CORES = ("elu", "relu", "tanh", "swish"), ("gru", "lstm")
_NO_BOUND = 3e38


def unwritable(model: Model) -> str | None:
    """Name the part of a model that has no form in C."""
    settings, tower = model.layout.model, model.layout.towers[0]
    if not all(isinstance(layer, Linear | LayerNorm) for layer in tower.layers):
        return "its encoder"
    if settings.use_rnn and settings.rnn_type not in _CORES:
        return settings.rnn_type
    return None if settings.nonlinearity in _ACTIVATIONS else settings.nonlinearity


def _number(value: float) -> str:
    return f"{value:.8e}f"


class _Program:
    """A C program whose statements pass a vector back and forth between the arrays `a` and `b`."""

    def __init__(self, model: Model) -> None:
        self._model, self.result, self._next = model, "a", "b"
        self.arrays: list[str] = []

    def array(self, values: Tensor) -> str:
        name, numbers = f"w{len(self.arrays)}", ", ".join(map(_number, values.flatten().tolist()))
        lines = textwrap.fill(numbers, 100, initial_indent="    ", subsequent_indent="    ")
        self.arrays.append(f"static const float {name}[{values.numel()}] = {{\n{lines}\n}};")
        return name

    def _layer(self, layer: Layer, rows: int) -> Iterator[str]:
        weight, bias = (self.array(x[:rows]) for x in layer.named(self._model.params).values())
        if isinstance(layer, Linear):
            yield f"dense({self._next}, {self.result}, {weight}, {bias}, {rows}, {layer.inputs});"
            self.result, self._next = self._next, self.result
        else:
            yield f"layer_norm({self.result}, {weight}, {bias}, {rows});"
        if layer.activation:
            name = self._model.layout.model.nonlinearity
            yield f"for (i = 0; i < {rows}; i++) {self.result}[i] = {name}_of({self.result}[i]);"

    def _core(self, tower: Tower) -> Iterator[str]:
        core = tower.core
        assert core is not None
        weights, size = list(core.named(self._model.params).values()), core.outputs
        for k in range(core.depth):
            w_in, w_own, b_in, b_own = map(self.array, weights[4 * k :][:4])
            state, rows = f"state + {k * core.parts * size}", core.gates * size
            inputs = size if k else core.inputs
            yield f"dense({self._next}, {self.result}, {w_in}, {b_in}, {rows}, {inputs});"
            yield f"dense({self.result}, {state}, {w_own}, {b_own}, {rows}, {size});"
            yield f"{tower.model.rnn_type}({self.result}, {self._next}, {state}, {size});"

    def statements(self, tower: Tower) -> Iterator[str]:
        for layer in tower.encoder:
            yield from self._layer(layer, layer.outputs)
        if tower.core:
            yield from self._core(tower)
        for layer in tower.decoder:
            yield from self._layer(layer, layer.outputs)
        yield from self._layer(tower.head, self._model.layout.action_size)


def as_c(model: Model, env: EnvSettings) -> str:
    layout, program = model.layout, _Program(model)
    tower, scale = layout.towers[0], layout.model.continuous_tanh_scale * bool(layout.log_std_size)
    scale = 1.0 if layout.model.tanh_actions else scale
    shift, gain = map(program.array, model.input_transform()[:, tower.rows])
    factors = program.array(torch.tensor(env.action_gain or (1.0,)).expand(layout.action_size))
    statements, mean = list(program.statements(tower)), f"{program.result}[i]"
    widths = [tower.obs_size, *(layer.outputs for layer in tower.layers)]
    widths += [tower.core.gates * tower.core.outputs] if tower.core else []
    template = Template((resources.files(__package__) / "policy.c").read_text("utf-8"))
    return template.substitute(
        obs_size=tower.obs_size,
        action_size=layout.action_size,
        state_size=tower.state_size,
        width=max(widths),
        arrays="\n".join(program.arrays),
        shift=shift,
        gain=gain,
        obs_bound=_number(CLAMP if env.clamp_rew_obs else _NO_BOUND),
        input_bound=_number(CLIP if layout.model.normalize_input else _NO_BOUND),
        layers="\n    ".join(statements),
        mean=f"{_number(scale)} * tanh_of({mean} / {_number(scale)})" if scale else mean,
        action_gain=factors,
        action_bound=_number(1 if env.clamp_actions else _NO_BOUND),
    )
