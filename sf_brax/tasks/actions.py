"""The usual action term sends targets to the joints' servos, where they arrive late."""

from collections.abc import Callable, Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.robots.robot import Robot
from sf_brax.tasks.misreading import steps_in
from sf_brax.tasks.moment import Moment
from sf_brax.tasks.terms import Action


def _controls(robot: Robot, action: Array) -> Array:
    """Return a target for each motor: an angle, or a wheel's speed."""
    driven = np.array(robot.driven)
    scales = np.array(robot.column("action_scale")[driven], np.float32)
    targets = jnp.asarray(robot.column("pose"), jnp.float32).at[driven].add(scales * action)
    return targets[np.array(robot.actuated)]


class JointTargets(Action):
    """Its state holds the actions before the previous one, newest first."""

    def reset(self, m: Moment, keys: Iterator[Array]) -> Array:
        steps = steps_in(m.settings["control.max_delay"] + m.robot.column("delay").max(), m)
        return jnp.zeros((max(steps - 1, 0), len(m.action)))

    def controls(self, m: Moment, state: Array) -> Callable[[Array], Array]:
        return self.delayed(m, jnp.vstack([m.action, m.previous_action, state]))

    def delayed(self, m: Moment, sent: Array) -> Callable[[Array], Array]:
        """The motors go on with their old targets until the next ones arrive.

        `sent` has the actions, newest first. A step of the physics in which one arrives gets a
        blend, so every millisecond counts.
        """
        robot = m.robot
        delays = jnp.asarray(robot.column("delay"), jnp.float32) + m.drawn.get("delay", 0.0)
        steps = jnp.minimum(jnp.floor(delays / m.seconds), len(sent) - 2)
        ages = steps[np.array(robot.driven)] - np.arange(len(sent), dtype=np.float32)[:, None]
        old, new = (_controls(robot, jnp.where(ages == x, sent, 0).sum(0)) for x in (-1, 0))
        rests = (delays - steps * m.seconds)[np.array(robot.actuated)]
        return lambda seconds: (
            new - (new - old) * jnp.clip((rests - seconds) / m.timestep + 0.5, 0, 1)
        )

    def step(self, m: Moment, state: Array, keys: Iterator[Array]) -> Array:
        return jnp.vstack([m.previous_action, state])[:-1]
