"""These are the kinds of bundle, by policy.json's `skill.kind`. A new one is a file, and a line."""

from pathlib import Path
from typing import NamedTuple

from .imitating import Imitating, Imitation
from .interface import About, upgraded
from .lifting import Lift, Lifting
from .machine import Machine
from .recovering import OnlyRecovering, Recovering, Recovery
from .skill import Skill
from .walking import Walking


class Kind(NamedTuple):
    skill: type[Skill]  # what its policy observes and drives
    machine: type[Machine]  # the states that its robot goes through


KINDS = {
    "velocity": Kind(Skill, Walking),
    "motion": Kind(Imitation, Imitating),
    "recover": Kind(Recovery, OnlyRecovering),
    "lift": Kind(Lift, Lifting),
}


def skill_of(about: About, folder: Path) -> Skill:
    return KINDS[about["skill"]["kind"]].skill(about, folder)


def machine_of(about: About, has_recovery: bool) -> type[Machine]:
    return Recovering if has_recovery else KINDS[upgraded(about)["skill"]["kind"]].machine
