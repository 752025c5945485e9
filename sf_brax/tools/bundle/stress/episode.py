"""An episode runs the bundle's controller on a robot that a trial has changed, and records it."""

from dataclasses import dataclass, field

import numpy as np

from sf_brax.tools.bundle.runtime.controller import Controller
from sf_brax.tools.bundle.runtime.interface import About, Array, Motors
from sf_brax.tools.bundle.stress.flawed import BLOWN_UP, Flawed
from sf_brax.tools.bundle.stress.stage import PLATFORM_SIZE, Stage, clearance
from sf_brax.tools.bundle.stress.trials import SETTLE_SECONDS, Trial

_START_SPEED = 0.05  # The base starts with up to this much about and along each axis.
_FALLEN = 0.45  # of the base's height
_ROOM = 1.5  # The platform begins this many heights of the base from where it starts.


@dataclass
class Episode:
    command: Array
    fall: str = ""  # its cause
    # These have an entry for each control step.
    velocities: list[Array] = field(default_factory=list)
    places: list[Array] = field(default_factory=list)
    foot_heights: list[list[float]] = field(default_factory=list)
    legs_touch: list[bool] = field(default_factory=list)
    # These have one for each physics step.
    torques: list[Array] = field(default_factory=list)
    speeds: list[Array] = field(default_factory=list)


class Stressed(Flawed):
    """This walker is on the stage, and its episode is recorded."""

    def __init__(
        self, about: About, stage: Stage, trial: Trial, command: Array, rng: np.random.Generator
    ) -> None:
        super().__init__(about, stage.model, trial, rng)
        self.episode = Episode(command, torques=self.torques, speeds=self.joint_speeds)
        self.stage, self.grounds = stage, [stage.floor]
        if trial.step:
            self._put_up_platform(trial.step, np.arctan2(command[1], command[0]))
        self.data.qpos, self.data.qvel[:6] = stage.start, _START_SPEED * rng.uniform(-1, 1, 6)
        self.release()
        self.forget()

    def _put_up_platform(self, height: float, heading: float) -> None:
        distance = _ROOM * self.stage.height + PLATFORM_SIZE[0]
        x, y = distance * np.cos(heading), distance * np.sin(heading)
        self.data.mocap_pos[-1] = x, y, height - PLATFORM_SIZE[2]
        self.data.mocap_quat[-1] = np.cos(heading / 2), 0, 0, np.sin(heading / 2)
        self.grounds.append(self.stage.platform)

    def write(self, motors: Motors) -> None:
        super().write(motors)
        self._record()

    def _foot_height(self, sole: list[int]) -> float:
        return min(clearance(self.model, self.data, x, y) for x in sole for y in self.grounds)

    def _record(self) -> None:
        data, stage, episode = self.data, self.stage, self.episode
        touching = data.contact.geom[data.contact.dist < 0]
        one, other = stage.legs[touching].T
        episode.legs_touch.append(bool(((one >= 0) & (other >= 0) & (one != other)).any()))
        episode.velocities.append(self.velocity())
        episode.places.append(data.qpos[:2].copy())
        episode.foot_heights.append([self._foot_height(sole) for sole in stage.feet])
        is_on_floor = (touching == stage.floor).any(1)
        if self.has_blown_up():
            episode.fall = BLOWN_UP
        elif data.qpos[2] < _FALLEN * stage.height or stage.trunk[touching[is_on_floor]].any():
            episode.fall = "the trunk came down"


def play(
    controller: Controller, stage: Stage, trial: Trial, command: Array, rng: np.random.Generator
) -> Episode:
    """Whatever makes the controller damp counts as a fall."""
    robot = Stressed(controller.about, stage, trial, command, rng)
    period, episode = controller.about["control_seconds"], robot.episode
    controller.fault = ""
    controller.reset()
    for step in range(round((SETTLE_SECONDS + trial.seconds) / period)):
        robot.push_if_due(step)
        if controller.is_safe(sensors := robot.read(), robot.now()):
            motors = controller.act(controller.observe(sensors, command))
            robot.write(controller.limited(motors, sensors))
        episode.fall = episode.fall or controller.fault
        if episode.fall:
            break
    return episode
