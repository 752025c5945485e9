"""A spec says which simulation to run: all that shapes an env's kernel. `specify.py` checks it."""

import json
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any

from sf_brax.config.env_settings import OWN_PIPELINE
from sf_brax.config.task_record import TaskRecord
from sf_brax.envs.arguments import dotted, is_numeric
from sf_brax.tasks.kinds import KINDS, VELOCITY

ROBOT_SUFFIXES = (".urdf", ".xml", ".mjcf", ".xacro")


def short_name(name: str) -> str:
    """Return the last part of an env's name, fit for a folder or a file.

    One robot's tasks get different ones: `go2` walks, and `go2_recover` gets up.
    """
    kind, _, last = name.rpartition(":")
    if last.lower().endswith(".toml"):
        return Path(last).stem
    is_file = last.lower().endswith(ROBOT_SUFFIXES)
    stem = Path(last).stem if is_file else last.replace("/", "_")
    is_named = kind in KINDS and kind != VELOCITY and (is_file or last.islower())
    return f"{stem}_{kind}" if is_named else stem


@dataclass(frozen=True)
class EnvSpec:
    name: str
    pipeline: str
    action_repeat: int = 1
    kwargs_json: str = "{}"
    clamp_actions: bool = False
    clamp_rew_obs: bool = False
    domain_randomization: bool = False
    _: KW_ONLY
    folder: str = ""  # where a user's code is imported and built
    physics: str = "sf_brax"
    contact_budget: int = 0
    actor_obs: tuple[str, ...] = ()
    critic_obs: tuple[str, ...] = ()
    randomiser: str = ""  # the user's, as `file.py:function`
    action_gain: tuple[float, ...] = ()
    task: TaskRecord | None = None
    accepts_differences: bool = field(default=False, repr=False)  # it shapes no kernel

    @property
    def kwargs(self) -> dict[str, Any]:
        return dict(json.loads(self.kwargs_json))

    def without_numbers(self) -> "EnvSpec":
        """Return what the specs that might share a kernel have in common."""
        rest = {name: x for name, x in dotted(self.kwargs).items() if not is_numeric(x)}
        return replace(self, kwargs_json=json.dumps(rest, sort_keys=True))

    @property
    def short_name(self) -> str:
        return short_name(self.name)

    def __str__(self) -> str:
        on = "" if self.pipeline == OWN_PIPELINE else f" on {self.pipeline}"
        return f"{self.short_name}{on}"
