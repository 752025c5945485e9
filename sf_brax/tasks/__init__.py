"""These envs are made of a robot's file and named terms. See docs/tasks.md.

The names in `__all__` are public. Nothing else in this package is.
"""

import importlib
from typing import TYPE_CHECKING, Any

from sf_brax.tasks.kinds import KINDS as _KINDS
from sf_brax.tasks.task import Loader, Measure, Observation, Prop, Reward, Sensor, Task
from sf_brax.tasks.terms import Action, Command, Curriculum, Event

if TYPE_CHECKING:
    from sf_brax.tasks.commands import Goal
    from sf_brax.tasks.events import OnReset
    from sf_brax.tasks.imitating import motion
    from sf_brax.tasks.lifting import lift
    from sf_brax.tasks.moment import Moment
    from sf_brax.tasks.recovering import recover
    from sf_brax.tasks.walking import velocity

__all__ = ["Action", "Command", "Curriculum", "Event", "Goal", "Loader", "Measure", "Moment"]
__all__ += ["Observation", "OnReset", "Prop", "Reward", "Sensor", "Task"]
__all__ += ["lift", "motion", "recover", "velocity"]
_HOMES = {"Goal": "commands", "Moment": "moment", "OnReset": "events"}
_HOMES |= {name: kind.module for name, kind in _KINDS.items()}


def __getattr__(name: str) -> Any:
    if name in _HOMES:  # imported on first use, since the supervisor must not load JAX
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
