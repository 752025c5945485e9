"""Envs made of a robot's file and named terms. See docs/tasks.md.

The names in `__all__` are public. Nothing else in this package is.
"""

import importlib
from typing import TYPE_CHECKING, Any

from sf_brax.tasks.task import Observation, Reward, Task

if TYPE_CHECKING:
    from sf_brax.tasks.moment import Moment
    from sf_brax.tasks.walking import velocity

__all__ = ["Moment", "Observation", "Reward", "Task", "velocity"]
_HOMES = {"Moment": "moment", "velocity": "walking"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:  # imported on first use, since the supervisor must not load JAX
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
