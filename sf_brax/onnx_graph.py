"""Builds an ONNX graph node by node, and the actor's tower in it. Values are `[batch, size]`."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import compose, helper, numpy_helper
from torch import Tensor, nn

from sf_brax.algo.forward import Forward
from sf_brax.algo.tower import Layer, Tower
from sf_brax.errors import UsageError

OPSET = 13  # of 2020, which old and embedded runtimes read
_ACTIVATIONS = {"elu": "Elu", "relu": "Relu", "tanh": "Tanh"}


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def _name(self, operand: Any) -> str:
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand)
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32)
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def __call__(self, operator: str, *operands: Any, name: str = "", **attributes: Any) -> str:
        """Add a node, and name its result. An operand is such a name, or a constant."""
        name, inputs = name or f"{operator}_{len(self.nodes)}", [self._name(x) for x in operands]
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def split(self, x: str, sizes: Sequence[int]) -> list[str]:
        """The first columns of `x`, in runs of these sizes."""
        ends = np.cumsum(sizes)
        return [self("Slice", x, [end - n], [end], [1]) for n, end in zip(sizes, ends, strict=True)]

    def linear(self, x: str, weight: Tensor, bias: Tensor) -> str:
        return self("Gemm", x, weight.T, bias)


def _gru(graph: Graph, x: str, state: Sequence[str], weights: Sequence[Tensor]) -> list[str]:
    (h,), sizes = state, [weights[1].shape[1]] * 3
    seen = graph.split(graph.linear(x, weights[0], weights[2]), sizes)
    held = graph.split(graph.linear(h, weights[1], weights[3]), sizes)
    reset, keep = (graph("Sigmoid", graph("Add", seen[k], held[k])) for k in range(2))
    new = graph("Tanh", graph("Add", seen[2], graph("Mul", reset, held[2])))
    return [graph("Add", new, graph("Mul", keep, graph("Sub", h, new)))]


def _lstm(graph: Graph, x: str, state: Sequence[str], weights: Sequence[Tensor]) -> list[str]:
    (h, c), sizes = state, [weights[1].shape[1]] * 4
    sums = graph.linear(x, weights[0], weights[2]), graph.linear(h, weights[1], weights[3])
    gates = graph.split(graph("Add", *sums), sizes)
    admit, keep, show = (graph("Sigmoid", gates[k]) for k in (0, 1, 3))
    c = graph("Add", graph("Mul", keep, c), graph("Mul", admit, graph("Tanh", gates[2])))
    return [graph("Mul", show, graph("Tanh", c)), c]


def _traced(graph: Graph, x: str, module: nn.Module, obs_size: int) -> str:
    """Splice in the user's encoder, as torch's tracer sees it."""
    file, names = io.BytesIO(), ["obs", "features"]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            warnings.simplefilter("ignore", UserWarning)  # but not those about the trace itself
            # Unlike torch's newer exporter, this one needs no further package.
            torch.onnx.export(
                module,
                (torch.zeros(3, obs_size),),
                file,  # type: ignore[arg-type]
                input_names=names[:1],
                output_names=names[1:],
                dynamic_axes={name: {0: "batch"} for name in names},
                opset_version=OPSET,
                dynamo=False,
            )
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f"torch cannot write --custom_encoder as ONNX: {cause}") from error
    traced = compose.add_prefix_graph(onnx.load_from_string(file.getvalue()).graph, "encoder/")
    graph("Identity", x, name=traced.input[0].name)
    graph.nodes += traced.node
    graph.constants += traced.initializer
    return str(traced.output[0].name)


def _mlp(
    graph: Graph, x: str, layers: Sequence[Layer], weights: Mapping[str, Tensor], nonlinearity: str
) -> str:
    for layer in layers:
        x = graph.linear(x, *(weights[name] for name in layer.shapes()))
        if layer.is_head:
            break
        if nonlinearity == "swish":
            x = graph("Mul", x, graph("Sigmoid", x))
        else:
            x = graph(_ACTIVATIONS[nonlinearity], x)
    return x


def tower_nodes(graph: Graph, forward: Forward, tower: Tower, x: str) -> str:
    """From normalised observations to the head, and a core's `state` to its `next_state`."""
    settings, weights = tower.model, forward.weights
    if tower.has_custom_encoder:
        x = _traced(graph, x, forward.encoders[tower], tower.obs_size)
    x = _mlp(graph, x, tower.encoder, weights, settings.nonlinearity)
    if tower.core:
        step, count = (_gru, 1) if settings.rnn_type == "gru" else (_lstm, 2)
        parts = graph.split("state", [settings.rnn_size] * count * len(tower.core))
        for k, cell in enumerate(tower.core):
            own = slice(k * count, (k + 1) * count)
            parts[own] = step(graph, x, parts[own], [weights[block.name] for block in cell])
            x = parts[own.start]
        graph("Concat", *parts, name="next_state", axis=1)
    return _mlp(graph, x, [*tower.decoder, tower.head], weights, settings.nonlinearity)
