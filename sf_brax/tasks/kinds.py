"""These tasks are built in, as `--env KIND:ROBOT`. A new one is a file, and a line here."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from sf_brax.tasks.task import Task


class Kind(NamedTuple):
    module: str  # of this package. It has a function of the kind's name, which takes a robot
    purpose: str  # for `sf-brax envs`


VELOCITY = "velocity"
KINDS = {
    VELOCITY: Kind("walking", "follow a velocity, on legs or wheels"),
    "motion": Kind("imitating", "imitate the clips that motion.file names"),
    "recover": Kind("recovering", "get up after a fall"),
    "lift": Kind("lifting", "pick up an object with a gripper, and carry it to a goal"),
}


def built(kind: str, robot: str | os.PathLike[str]) -> Task:
    task: Task = getattr(importlib.import_module(f"{__package__}.{KINDS[kind].module}"), kind)(
        robot
    )
    return task
