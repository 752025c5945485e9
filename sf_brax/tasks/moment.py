"""What a term can ask about one agent, at the end of a control step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.errors import UsageError, suggestion
from sf_brax.robots.robot import Robot
from sf_brax.robots.shapes import Ball
from sf_brax.tasks.settings import Settings

_TOUCHES_WITHIN = 0.012  # of a leg's length


@dataclass(frozen=True, eq=False)
class Moment:
    """Arrays are JAX's. Joints are the driven ones, and the base's frame has x ahead and z up."""

    data: Any  # MJX's, with its bodies' places up to date
    settings: Settings  # by dotted name
    command: Array
    action: Array  # that led here
    previous_action: Array
    phase: Array  # of the gait's clock, from 0 to 1
    ground: Callable[[Array], Array]  # the height of the ground under points `[..., 3]`
    robot: Robot
    drawn: dict[str, Array]  # this episode's friction, masses, gains and delay
    feet_before: Array

    def _driven(self, values: Array, base_rows: int) -> Array:
        return values[np.array(self.robot.driven) + base_rows * self.robot.floats]

    def _in_world(self, links: Any, points: Any) -> Array:
        arms = np.array(
            points - np.array([link.origin for link in self.robot.links])[links], np.float32
        )
        moved: Array = jnp.einsum("...ij,...j->...i", self.data.xmat[links + 1], arms)
        return moved + jnp.asarray(self.data.xpos[links + 1])

    def _centres(self, balls: Sequence[Ball]) -> Array:
        centres = np.array([ball.centre for ball in balls]).reshape(-1, 3)
        return self._in_world(np.array([ball.link for ball in balls], int), centres)

    def _clearances(self, balls: Sequence[Ball]) -> Array:
        centres = self._centres(balls)
        return (
            centres[:, 2] - np.array([x.radius for x in balls], np.float32) - self.ground(centres)
        )

    def position(self, name: str) -> Array:
        """Of any link or site of the robot's file, in the world."""
        known = {k: n for n, link in enumerate(self.robot.links) for k in link.points}
        if name not in known:
            raise UsageError(f"The robot has no link or site {name!r}.{suggestion(name, known)}")
        return self._in_world(np.array(known[name]), self.robot.links[known[name]].points[name])

    @property
    def joint_positions(self) -> Array:
        """From the standing pose."""
        pose = self.robot.column("pose")[list(self.robot.driven)]
        return self._driven(self.data.qpos, 7) - np.array(pose, np.float32)

    @property
    def joint_velocities(self) -> Array:
        return self._driven(self.data.qvel, 6)

    @property
    def torques(self) -> Array:
        return self._driven(self.data.actuator_force, 0)

    @property
    def rotation(self) -> Array:
        """The base's axes, as columns."""
        return jnp.asarray(self.data.xmat[1])

    @property
    def gravity(self) -> Array:
        """Its direction, in the base's frame."""
        return -self.rotation[2]

    @property
    def angular_velocity(self) -> Array:
        """In the base's frame."""
        return jnp.asarray(self.data.qvel[3:6] if self.robot.floats else np.zeros(3))

    @property
    def linear_velocity(self) -> Array:
        """In the base's frame."""
        return jnp.asarray(self.data.qvel[:3] if self.robot.floats else np.zeros(3)) @ self.rotation

    @property
    def feet(self) -> Array:
        """`[foot, 3]`, in the world."""
        centres = np.array([foot.centre for foot in self.robot.feet]).reshape(-1, 3)
        return self._in_world(np.array([leg.foot for leg in self.robot.legs], int), centres)

    @property
    def foot_velocities(self) -> Array:
        """`[foot, 3]`, in the world, over the step."""
        return (self.feet - self.feet_before) / float(self.settings["control.seconds"])

    @property
    def foot_heights(self) -> Array:
        """Of each foot's lowest point, above the ground."""
        return self._clearances(self.robot.soles).reshape(len(self.robot.legs), -1).min(1)

    @property
    def foot_contacts(self) -> Array:
        return self.foot_heights < _TOUCHES_WITHIN * self.robot.leg_length

    @property
    def height(self) -> Array:
        """Of the base, above the ground under its feet."""
        return jnp.asarray(self.data.qpos[2] - self.ground(self.feet).mean())

    @property
    def limb_contacts(self) -> Array:
        """Whether each knee, hand or head touches the ground."""
        return self._clearances(self.robot.limbs) < 0

    @property
    def trunk_contact(self) -> Array:
        return (self._clearances(self.robot.trunk) < 0).any()
