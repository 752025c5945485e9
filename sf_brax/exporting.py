"""A trained policy as an ONNX graph, built node by node, so that it needs no tracer."""

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from sf_brax.algo.model import Model
from sf_brax.algo.normaliser import CLIP
from sf_brax.config.env_settings import EnvSettings
from sf_brax.errors import UsageError
from sf_brax.replay.trained import Trained

_OPSET, _IR_VERSION = 13, 7  # of 2020, which old and embedded runtimes read
_MAX_BYTES = 2_000_000_000  # a protobuf message cannot be much larger
_OBS_BOUND, _ACTION_BOUND = 100.0, 1.0  # of --clamp_rew_obs and --clamp_actions
_ACTIVATIONS = {"elu": "Elu", "relu": "Relu", "tanh": "Tanh"}

Step = tuple[str, str, list[Tensor | float]]  # a name, an operator, and its constant operands


def _steps(model: Model, env: EnvSettings) -> list[Step]:
    """Each takes the result of the one before."""
    layout, settings = model.layout, model.layout.model
    shift, scale = model.input_transform()
    steps: list[Step] = []
    if env.clamp_rew_obs:
        steps.append(("clamped_obs", "Clip", [-_OBS_BOUND, _OBS_BOUND]))
    steps += [("centred", "Sub", [shift]), ("scaled", "Mul", [scale])]
    if settings.normalize_input:
        steps.append(("normalised", "Clip", [-CLIP, CLIP]))
    *hidden, head = layout.layers
    for layer in hidden:
        matrix = layout.matrix(model.params, layer)
        steps.append((layer.name, "Gemm", [matrix[: layer.inputs], matrix[layer.inputs]]))
        steps.append((f"{layer.name}.activated", _ACTIVATIONS[settings.nonlinearity], []))
    matrix = layout.matrix(model.params, head)[:, : layout.action_size]
    steps.append(("means", "Gemm", [matrix[: head.inputs], matrix[head.inputs]]))
    if (bound := settings.continuous_tanh_scale) > 0:
        steps += [("shrunk", "Div", [bound]), ("squashed", "Tanh", []), ("bounded", "Mul", [bound])]
    if env.clamp_actions:
        steps.append(("clamped_actions", "Clip", [-_ACTION_BOUND, _ACTION_BOUND]))
    return steps


def as_onnx(trained: Trained) -> bytes:
    model, env = trained.model(torch.device("cpu")), trained.config.env
    if model.params.nbytes > _MAX_BYTES:
        raise UsageError(f"This model is larger than the {_MAX_BYTES / 1e9:g} GB of an ONNX file.")
    nodes, constants, previous = [], [], "obs"
    for name, operator, operands in _steps(model, env):
        arrays = {f"{name}.{i}": np.asarray(x, np.float32) for i, x in enumerate(operands)}
        constants += [numpy_helper.from_array(array, key) for key, array in arrays.items()]
        nodes.append(helper.make_node(operator, [previous, *arrays], [name], name))
        previous = name
    nodes[-1].output[0] = "actions"
    obs, actions = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", size])
        for name, size in (("obs", model.layout.obs_size), ("actions", model.layout.action_size))
    )
    document = helper.make_model(
        helper.make_graph(nodes, "policy", [obs], [actions], constants),
        producer_name="sf_brax",
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )
    about = {name: str(getattr(env, name)) for name in ("env", "pipeline", "action_repeat")}
    about |= {"env_kwargs": env.env_kwargs, "env_steps": str(trained.found.contents.env_steps)}
    helper.set_model_props(document, about)
    onnx.checker.check_model(document, full_check=True)
    return bytes(document.SerializeToString())
