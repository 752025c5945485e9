"""This action term passes the policy's actions through a low-pass filter.

The filter starts at the angles at which the robot lies, so no joint jumps when the policy takes
over. It also turns the policy's white noise into slow sweeps, which explore far more poses.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from sf_brax.config.limits import Limit
from sf_brax.robots.robot import Robot
from sf_brax.tasks.actions import JointTargets
from sf_brax.tasks.moment import Moment
from sf_brax.tasks.rising import driven_column, pendulum_rate

_TIME_CONSTANT = 0.75  # in the time in which a pendulum as long as a leg swings by a radian
_WIDEST_SWEEP = 2.4  # radians. A target that has so far to go sets off at the speed limit


def share_of(settings: Mapping[str, Any]) -> Any:
    """Return the share of the way to the new action that the smoothed one goes in a step."""
    seconds = settings["control.seconds"]
    return seconds / (seconds + settings["recover.smoothing"])


def smoothed(m: Moment) -> Array:
    """Return the newest smoothed action. For a reward, that is the one before this step's."""
    return jnp.asarray(m.state(SmoothTargets)[0])


def change(m: Moment) -> Array:
    """Return what this step adds to the smoothed action, for a reward."""
    return jnp.asarray(share_of(m.settings) * (m.action - smoothed(m)))


class SmoothTargets(JointTargets):
    """Its state holds the smoothed actions, newest first."""

    def settings(self, robot: Robot) -> dict[str, Any]:
        """Slow motors get a slow filter, or they would follow it at their top speed."""
        limits = robot.column("speed_limit")[[k for k in robot.driven if k not in robot.wheels]]
        seconds = max(_TIME_CONSTANT / pendulum_rate(robot), _WIDEST_SWEEP / float(limits.min()))
        return {"recover.smoothing": seconds}

    def limits(self, settings: Mapping[str, Any]) -> list[Limit]:
        return [Limit("recover.smoothing", 0, 10)]

    def reset(self, m: Moment, keys: Iterator[Array]) -> Array:
        driven = np.array(m.robot.driven)
        offsets = m.data.qpos[7 + driven] - driven_column(m, "pose")
        resting = offsets / driven_column(m, "action_scale") * ~np.isin(driven, m.robot.wheels)
        return jnp.tile(resting, (1 + len(super().reset(m, keys)), 1))

    def controls(self, m: Moment, state: Array) -> Callable[[Array], Array]:
        return self.delayed(m, jnp.vstack([state[0] + change(m), state]))

    def step(self, m: Moment, state: Array, keys: Iterator[Array]) -> Array:
        return jnp.vstack([state[0] + change(m), state])[:-1]
