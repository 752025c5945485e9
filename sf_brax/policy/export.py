"""A trained policy as an ONNX file, written by torch's exporter from the policy's torch form."""

import io
import re
import warnings

import onnx
import torch

from sf_brax.envs.registry import source_of
from sf_brax.envs.specify import env_spec
from sf_brax.errors import UsageError
from sf_brax.nn.model import Model
from sf_brax.policy.deployed import Deployed
from sf_brax.policy.trained import Trained

# The first is of 2020, which old and embedded runtimes read. Attention needs the second.
_OPSETS = range(13, 21)
_MAX_BYTES = 2_000_000_000  # a protobuf message cannot be much larger
_TRACED_ROWS = 3


def _traced(policy: Deployed, sizes: dict[str, int], opset: int) -> onnx.ModelProto:
    """Export for inputs of these `sizes`. Only torch's older exporter writes opsets below 18."""
    file, outputs = io.BytesIO(), ["actions", "next_state"][: len(sizes)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.simplefilter("ignore", UserWarning)  # but not those about the trace itself
        torch.onnx.export(
            policy,
            tuple(torch.zeros(_TRACED_ROWS, size) for size in sizes.values()),
            file,  # type: ignore[arg-type]
            input_names=list(sizes),
            output_names=outputs,
            dynamic_axes={name: {0: "batch"} for name in (*sizes, *outputs)},
            opset_version=opset,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())


def _oldest(policy: Deployed, model: Model) -> onnx.ModelProto:
    """Export the policy in the first opset that has all its operators."""
    actor, causes = model.layout.towers[0], []
    sizes = {"obs": actor.obs_size} | ({"state": actor.state_size} if actor.core else {})
    for opset in _OPSETS:
        try:
            document = _traced(policy, sizes, opset)
        except Exception as error:
            causes.append(str(error).partition("\n")[0])
            continue
        widths = model.layout.action_size, actor.state_size
        for output, width in zip(document.graph.output, widths, strict=False):
            output.type.tensor_type.shape.dim[1].dim_value = width  # tracing loses these
        return document
    whose = "--custom_encoder" if model.layout.model.custom_encoder else "this model"
    raise UsageError(f"torch cannot write {whose} as ONNX: {causes[-1]}")


def _without_folders(text: str) -> str:
    """An export is passed on, and need not tell where its maker keeps the robot or the clips."""
    return re.sub(r'(^|[:"])/[^:"]*/(?=[^"])', r"\1", text)


def as_onnx(trained: Trained) -> bytes:
    model, env = trained.model(torch.device("cpu")), trained.config.env
    if model.params.nbytes > _MAX_BYTES:
        raise UsageError(f"This model is larger than the {_MAX_BYTES / 1e9:g} GB of an ONNX file.")
    spec = env_spec(env)
    document = _oldest(Deployed(model, env, source_of(spec.name).action_map(spec)), model)
    document.producer_name, document.producer_version = "sf_brax", ""
    document.graph.name = "policy"
    about = {name: str(getattr(env, name)) for name in ("env", "pipeline", "action_repeat")}
    about |= {"env_kwargs": env.env_kwargs, "env_steps": str(trained.found.contents.env_steps)}
    onnx.helper.set_model_props(document, {k: _without_folders(x) for k, x in about.items()})
    onnx.checker.check_model(document, full_check=True)
    return bytes(document.SerializeToString())
