"""An asynchronous actor-learner RL trainer for Brax.

The public Python interface is `make_env`, `UsageError`, and the `main` of each command: `train`,
`enjoy`, `export`, `inspect_run`, `launch` and `world_model`. Every other module and name is
internal, and may change in any release.
"""

from typing import TYPE_CHECKING, Any

from sf_brax.errors import UsageError

if TYPE_CHECKING:
    from sf_brax.envs.vector import make_env

__all__ = ["UsageError", "make_env"]


def __getattr__(name: str) -> Any:
    if name == "make_env":  # imported on first use, since the supervisor must not load torch
        from sf_brax.envs.vector import make_env

        return make_env
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
