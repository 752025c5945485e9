"""A skill is what one kind of policy needs beyond the joints' readings. The plain one walks."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from .interface import About, Array, Sensors, column


class Skill:
    """The controller tells it of each step with `follow`, and then asks it the rest."""

    def __init__(self, about: About, folder: Path) -> None:
        self.about, self.pose = about, column(about, "default")
        names = [joint["name"] for joint in about["joints"]]
        self.driven = np.array([names.index(name) for name in about["driven"]], int)
        self.scale = column(about, "action_scale")[self.driven]
        self.action_size = len(self.driven)
        self.still: Array = np.zeros(len(about["commands"]))  # the command that asks for nothing
        self.sources: dict[str, Callable[[Sensors], Array]] = {}  # its own, for observations

    def reset(self) -> None:
        """The policy starts anew."""

    def flaw_in(self, sensors: Sensors) -> str:
        """Say why readings that are whole and finite still cannot be trusted, if they cannot."""
        return ""

    def follow(self, sensors: Sensors, command: Array) -> None:
        """A step of the policy begins with these."""

    def targets(self, action: Array) -> Array:
        """Return a target for every joint. It is called once in each step."""
        targets = self.pose.copy()
        targets[self.driven] += self.scale * action
        return targets

    def down(self) -> Array:
        """Return where gravity should point, in the IMU's frame. A tilt counts from there."""
        return np.array([0, 0, -1.0])
