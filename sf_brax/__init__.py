"""An asynchronous actor-learner RL trainer for Brax.

The public Python interface is the names in `__all__` here, in `sf_brax.train` and in
`sf_brax.tasks`, and the `main` of each other command: `doctor`, `enjoy`, `evaluate`, `export`,
`inspect_run`, `launch` and `world_model`. Every other module and name is internal, and may change
in any release.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from sf_brax.errors import TrainingError, UsageError

if sys.platform == "win32":
    raise SystemExit(
        "sf_brax runs on Linux and macOS. On Windows, use it in WSL: run `wsl --install`, open "
        "Ubuntu, and install it there."
    )

if TYPE_CHECKING:
    from sf_brax.api.envs import make_env
    from sf_brax.api.policy import Policy, load_policy
    from sf_brax.api.trainer import make_trainer
    from sf_brax.tools.sample_factory.envs import register_sample_factory_envs

__all__ = [
    "Policy",
    "TrainingError",
    "UsageError",
    "load_policy",
    "make_env",
    "make_trainer",
    "register_sample_factory_envs",
]
_HOMES = {
    "Policy": "api.policy",
    "load_policy": "api.policy",
    "make_env": "api.envs",
    "make_trainer": "api.trainer",
    "register_sample_factory_envs": "tools.sample_factory.envs",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:  # imported on first use, since the supervisor must not load torch
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
