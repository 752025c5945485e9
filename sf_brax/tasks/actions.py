"""The usual action term sends position targets to the joints' servos, where they arrive late."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.config.limits import Limit
from sf_brax.robots.robot import Robot
from sf_brax.tasks.moment import Moment
from sf_brax.tasks.settings import Settings
from sf_brax.tasks.terms import Action


def _targets(robot: Robot, action: Array) -> Array:
    driven = np.array(robot.driven)
    scales = np.array(robot.column("action_scale")[driven], np.float32)
    return jnp.asarray(robot.column("pose"), jnp.float32).at[driven].add(scales * action)


class JointTargets(Action):
    """Its state holds the actions before the previous one, newest first."""

    def settings(self, robot: Robot) -> dict[str, Any]:
        return {"control.max_delay": 0.1}

    def limits(self, settings: Settings) -> list[Limit]:
        hint = "For a longer one, raise control.max_delay."
        return [Limit("random.delay", 0, settings["control.max_delay"], True, hint)]

    def reset(self, m: Moment, keys: Iterator[Array]) -> Array:
        steps = math.ceil(m.settings["control.max_delay"] / m.seconds - 1e-6)
        return jnp.zeros((max(steps - 1, 0), len(m.action)))

    def controls(self, m: Moment, state: Array) -> Callable[[Array], Array]:
        """The motors go on with their old targets until the next ones arrive."""
        sent, delay = jnp.vstack([m.action, m.previous_action, state]), m.drawn.get("delay", 0.0)
        steps = jnp.minimum(jnp.floor(delay / m.seconds), len(state)).astype(int)
        old, new = _targets(m.robot, sent[steps + 1]), _targets(m.robot, sent[steps])
        rest = delay - steps * m.seconds
        return lambda seconds: jnp.where(seconds < rest, old, new)

    def step(self, m: Moment, state: Array, keys: Iterator[Array]) -> Array:
        return jnp.vstack([m.previous_action, state])[:-1]
