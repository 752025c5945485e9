"""The optional dependencies, and the message for one that is missing."""

import importlib.util
import shlex
import sys
from pathlib import Path

from sf_brax.errors import UsageError

_MODULES = {
    "bundle": ("onnx", "onnxruntime"),
    "hub": ("huggingface_hub",),
    "live": ("viser",),
    "menagerie": ("mujoco_menagerie",),
    "onnx": ("onnx",),
    "playground": ("mujoco_playground",),
    "sample-factory": ("sample_factory",),
    "video": ("av", "PIL"),
    "wandb": ("wandb",),
}


def missing(extra: str) -> list[str]:
    """List an extra's absent modules, importing none. A mere folder, as wandb's, is absent."""
    specs = {name: importlib.util.find_spec(name) for name in _MODULES[extra]}
    return [name for name, spec in specs.items() if not (spec and spec.origin)]


def require(extra: str, purpose: str) -> None:
    """Refuse `purpose`, a flag or a command, unless the extra is installed."""
    if absent := missing(extra):
        root = Path(__file__).parents[1]
        editable = ["-e", f"{root}[{extra}]"]
        target = editable if (root / "pyproject.toml").exists() else [f"sf_brax[{extra}]"]
        command = shlex.join([sys.executable, "-m", "pip", "install", *target])
        raise UsageError(f"{purpose} needs {' and '.join(absent)}. Install it with: {command}")
