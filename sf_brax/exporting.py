"""A trained policy as an ONNX graph: the actor, between the env's observations and actions."""

import onnx
import torch
from onnx import TensorProto, helper

from sf_brax.algo.forward import Forward
from sf_brax.algo.layout import Layout
from sf_brax.algo.model import Model
from sf_brax.algo.normaliser import CLIP
from sf_brax.config.env_settings import EnvSettings
from sf_brax.errors import UsageError
from sf_brax.onnx_graph import OPSET, Graph, tower_nodes
from sf_brax.replay.trained import Trained

_IR_VERSION = 7  # as old as the operators
_MAX_BYTES = 2_000_000_000  # a protobuf message cannot be much larger
_OBS_BOUND, _ACTION_BOUND = 100.0, 1.0  # of --clamp_rew_obs and --clamp_actions


def _normalised(graph: Graph, model: Model, env: EnvSettings) -> str:
    shift, scale = model.input_transform()[:, model.layout.towers[0].rows]
    x = graph("Clip", "obs", -_OBS_BOUND, _OBS_BOUND) if env.clamp_rew_obs else "obs"
    x = graph("Mul", graph("Sub", x, shift), scale)
    return graph("Clip", x, -CLIP, CLIP) if model.layout.model.normalize_input else x


def _actions(graph: Graph, head: str, layout: Layout, env: EnvSettings) -> str:
    """The likeliest, as the env takes them."""
    if layout.choices:
        picks = [graph("ArgMax", x, axis=1) for x in graph.split(head, layout.choices)]
        x = graph("Concat", *picks, axis=1)
    else:
        (x,) = graph.split(head, [layout.action_size])
        if layout.log_std_size and (bound := layout.model.continuous_tanh_scale) > 0:
            x = graph("Mul", graph("Tanh", graph("Div", x, bound)), bound)
        if env.clamp_actions:
            x = graph("Clip", x, -_ACTION_BOUND, _ACTION_BOUND)
    if not env.spec.is_gymnasium:
        return x
    from sf_brax.envs.gym.source import examined

    space = examined(env.spec).action_map
    if layout.choices:
        return graph("Add", x, space.shift.astype(int))
    x = graph("Add", graph("Mul", x, space.scale), space.shift)
    return graph("Min", graph("Max", x, space.low), space.high)


def _graph(model: Model, env: EnvSettings) -> onnx.GraphProto:
    def port(name: str, size: int, kind: int = TensorProto.FLOAT) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, kind, ["batch", size])

    graph, layout = Graph(), model.layout
    actor, forward = layout.towers[0], Forward(layout, model.params)
    head = tower_nodes(graph, forward, actor, _normalised(graph, model, env))
    graph("Identity", _actions(graph, head, layout, env), name="actions")
    kind = TensorProto.INT64 if layout.choices else TensorProto.FLOAT
    inputs, outputs = [port("obs", actor.obs_size)], [port("actions", layout.action_size, kind)]
    if state_size := layout.model.state_size:
        inputs.append(port("state", state_size))
        outputs.append(port("next_state", state_size))
    return helper.make_graph(graph.nodes, "policy", inputs, outputs, graph.constants)


def as_onnx(trained: Trained) -> bytes:
    model, env = trained.model(torch.device("cpu")), trained.config.env
    if model.params.nbytes > _MAX_BYTES:
        raise UsageError(f"This model is larger than the {_MAX_BYTES / 1e9:g} GB of an ONNX file.")
    document = helper.make_model(
        _graph(model, env),
        producer_name="sf_brax",
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
    )
    about = {name: str(getattr(env, name)) for name in ("env", "pipeline", "action_repeat")}
    about |= {"env_kwargs": env.env_kwargs, "env_steps": str(trained.found.contents.env_steps)}
    helper.set_model_props(document, about)
    onnx.checker.check_model(document, full_check=True)
    return bytes(document.SerializeToString())
